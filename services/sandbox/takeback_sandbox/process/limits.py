"""The limits on a command: those that the kernel enforces, and those that have to be watched."""

from __future__ import annotations

import resource
import shutil
import time
from contextlib import suppress
from typing import NamedTuple

from takeback_sandbox.process.cgroup import Cgroup
from takeback_sandbox.process.launcher import KILLED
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
    cgroup.limit(settings.step_memory_bytes + 2 * scratch_bytes(settings), settings.step_processes)


def out_of_memory(settings: Settings) -> Ending:
    return Ending(KILLED, f"ended for using more than {settings.step_memory_bytes >> 20} MiB of memory")


def scratch_bytes(settings: Settings) -> int:
    """The most that each of the two temporary folders may hold."""
    return settings.step_memory_bytes // 2


class LimitWatch:
    def __init__(self, settings: Settings, namespaces: Namespaces, tag: int, timeout: float) -> None:
        self._settings = settings
        self._namespaces = namespaces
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
            if self._bytes_in(folder) > scratch_bytes(settings):
                return Ending(KILLED, f"ended for keeping more than {scratch_bytes(settings) >> 20} MiB in {folder}")
        if self._uses_too_much_memory():
            return out_of_memory(settings)
        return None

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
