"""The limits on a command: those that the kernel enforces, and those that have to be watched."""

from __future__ import annotations

import os
import resource
import shutil
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from takeback_sandbox.files.clock import file_clock
from takeback_sandbox.process.cgroup import Cgroup
from takeback_sandbox.process.launcher import KILLED
from takeback_sandbox.process.memory_guard import MemoryGuard
from takeback_sandbox.process.namespaces import Namespaces
from takeback_sandbox.settings import Settings

_TIMED_OUT = 124
_MEMORY_CHECK_SECONDS = 0.2


class Ending(NamedTuple):
    """Why Takeback ends a command."""

    exit_code: int
    note: str


def kernel_limits(settings: Settings, cgroup: Cgroup | None, *, is_confined: bool) -> dict[int, tuple[int, int]]:
    """None is on memory: the kernel would count what sanitizers and runtimes only reserve."""
    wanted = {resource.RLIMIT_CORE: 0}
    has_exact_limit = cgroup is not None and "pids" in cgroup.controllers()
    if is_confined and not has_exact_limit:  # Unconfined, it would count all of the user's processes.
        wanted[resource.RLIMIT_NPROC] = settings.step_processes
    limits = {}
    for which, value in wanted.items():
        _, hard = resource.getrlimit(which)
        allowed = value if hard == resource.RLIM_INFINITY else min(value, hard)
        limits[which] = (allowed, allowed)
    return limits


def limit_cgroup(cgroup: Cgroup, settings: Settings) -> None:
    """A cgroup is also charged with what its processes put into the temporary folders."""
    cgroup.limit(2 * settings.step_memory_bytes, settings.step_processes)


def out_of_memory(settings: Settings) -> Ending:
    return Ending(KILLED, f"ended for using more than {settings.step_memory_bytes >> 20} MiB of memory")


def scratch_bytes(settings: Settings, memory: MemoryGuard) -> int:
    """The most that each of the two temporary folders may hold."""
    if memory.limit is None:
        return settings.step_memory_bytes // 2
    return min(settings.step_memory_bytes, memory.limit.size) // 2


class LimitWatch:
    def __init__(
        self,
        settings: Settings,
        memory: MemoryGuard,
        namespaces: Namespaces,
        scratch_folders: Sequence[str],
        tag: int,
        timeout: float,
    ) -> None:
        self._settings = settings
        self._memory = memory
        self._namespaces = namespaces
        self._scratch_folders = scratch_folders
        self._scratch_bytes = scratch_bytes(settings, memory)
        # In a live workspace, earlier commands have left things there.
        self._scratch_at_start = sum(map(self._bytes_in, scratch_folders)) if memory.limit else 0
        self._start_time = file_clock()
        self._exhausted_service = False
        self._tag = tag
        self._timeout = timeout
        self._started = time.monotonic()
        self._next_memory_check = self._started + _MEMORY_CHECK_SECONDS

    def out_of_time(self) -> Ending | None:
        if time.monotonic() - self._started > self._timeout:
            return Ending(_TIMED_OUT, f"ended after its time limit of {self._timeout:g} s")
        return None

    def out_of_room(self, printed_size: int) -> Ending | None:
        settings = self._settings
        if printed_size > settings.step_output_bytes:
            return Ending(KILLED, f"ended after printing more than {settings.step_output_bytes} bytes")
        for folder in self._namespaces.unsized_folders:
            if self._bytes_in(folder) > self._scratch_bytes:
                return Ending(KILLED, f"ended for keeping more than {self._scratch_bytes >> 20} MiB in {folder}")
        if self._uses_too_much_memory():
            return out_of_memory(settings)
        if self._memory.limit and self._memory.must_end(self):
            self._exhausted_service = True
            return Ending(
                KILLED,
                f"ended because the sandbox service was about to run out of its {self._memory.limit.size >> 20} MiB of "
                "memory, and this command had taken most. What is in /tmp and /dev/shm counts, so its files there are "
                "deleted. Use less, or raise the service's memory limit",
            )
        return None

    def memory_taken(self) -> int:
        procfs = self._namespaces.procfs
        in_scratch = sum(map(self._bytes_in, self._scratch_folders)) - self._scratch_at_start
        return procfs.resident_bytes(procfs.tagged(self._tag)) + max(in_scratch, 0)

    def note_on_full_folder(self) -> str:
        """Empty unless a temporary folder is full."""
        for folder in self._scratch_folders:
            if self._bytes_in(folder) >= self._scratch_bytes:
                return (
                    f"{folder} is full. It is kept in memory, and holds {self._scratch_bytes >> 20} MiB: half of "
                    "TAKEBACK_STEP_MEMORY_BYTES or, if that is less, of the sandbox service's memory limit"
                )
        return ""

    def free_temporary_files(self) -> None:
        """A live workspace's would outlast the command that was ended for them, and others would be ended next."""
        if self._exhausted_service:
            for folder in self._scratch_folders:
                _delete_files_written_since(f"{self._namespaces.root}{folder}", self._start_time)

    def _bytes_in(self, folder: str) -> int:
        with suppress(OSError):  # The namespaces have just ended.
            return shutil.disk_usage(f"{self._namespaces.root}{folder}").used
        return 0

    def _uses_too_much_memory(self) -> bool:
        now = time.monotonic()
        if now < self._next_memory_check:
            return False
        self._next_memory_check = now + _MEMORY_CHECK_SECONDS
        procfs = self._namespaces.procfs
        return procfs.use_more_memory_than(self._settings.step_memory_bytes, procfs.tagged(self._tag))


def _delete_files_written_since(top: str, time_ns: int) -> None:
    """It follows no link, and stays out of what is mounted below `top`, as a resource may be."""
    with suppress(OSError):  # The namespaces have ended, and their files with them.
        device = os.stat(top).st_dev
        for _, folders, names, descriptor in os.fwalk(top):
            if os.fstat(descriptor).st_dev != device:
                folders.clear()
                continue
            for name in names:
                with suppress(OSError):  # Another command may be at work there.
                    found = os.lstat(name, dir_fd=descriptor)
                    if stat.S_ISREG(found.st_mode) and found.st_ctime_ns >= time_ns:
                        os.unlink(name, dir_fd=descriptor)
