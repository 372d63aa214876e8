"""The processes in one /proc, and which command each belongs to.

A command's processes may leave their session and outlive their parents, and a plain user may have no cgroup to hold
them. So each command gets a *tag*, which all its descendants inherit: a random value for the limit on file locks, which
Linux has not enforced since 2.4. A process that changes that limit belongs to no command, and is killed when any ends.
"""

from __future__ import annotations

import os
import re
import resource
import secrets
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from takeback_sandbox.files.held_files import HeldFile
from takeback_shared.system.processes import send_signal

TAG_LIMIT = 10
"""RLIMIT_LOCKS, which Python does not name."""
_TAG = re.compile(rb"^Max file locks +(\d+)", re.MULTILINE)
_SHARED_MAPPING = re.compile(rb"^\S+ ...s \S+ \S+ (\d+) +(/.*)", re.MULTILINE)
_RESIDENT = re.compile(rb"^Rss(?:Anon|Shmem):\s*(\d+)", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^Pss_(?:Anon|Shmem):\s*(\d+)", re.MULTILINE)
_PENDING_SIGNALS = re.compile(rb"^(?:Sig|Shd)Pnd:\s*(\w+)", re.MULTILINE)
_TCP_SOCKET = re.compile(rb"^ *\d+: \w+:(\w+) \w+:(\w+) (\w+)(?: +\S+){5} (\d+)", re.MULTILINE)
_LISTENING = b"0A"
_ENDED_STATES = b"ZX"
_STOPPED_STATES = b"Tt" + _ENDED_STATES
_GONE = (FileNotFoundError, ProcessLookupError)


def new_tag() -> tuple[int, int]:
    """A tag, and the hard limit to set with it."""
    _, hard = resource.getrlimit(TAG_LIMIT)
    return 1 + secrets.randbelow(1 << 62 if hard == resource.RLIM_INFINITY else hard), hard


class Process(NamedTuple):
    pid: int
    parent_pid: int
    tag: int
    """0 if it has none."""


class TcpSocket(NamedTuple):
    port: int
    peer_port: int
    is_listening: bool
    inode: int


class Procfs:
    """What is asked of a process that has ended is answered as if it had nothing."""

    def __init__(self, path: str) -> None:
        # By descriptor, since a path through a process's id could come to mean the machine's own /proc.
        self._folder = os.open(path, os.O_PATH | os.O_DIRECTORY)

    def close(self) -> None:
        os.close(self._folder)

    def pids(self) -> set[int]:
        return {int(name) for name in self._names(".") if name.isdecimal()}

    def processes(self) -> list[Process]:
        """Those that have not ended. One that ends meanwhile may have forked, as a daemon does, so it looks again."""
        found = []
        seen: set[int] = set()
        has_missed_one = True
        while has_missed_one:
            new = self.pids() - seen
            seen |= new
            described = [process for process in map(self._describe, sorted(new)) if process]
            found += described
            has_missed_one = len(described) < len(new)
        return found

    def tagged(self, tag: int) -> list[Process]:
        return [process for process in self.processes() if process.tag == tag]

    def signal(self, pid: int, number: int) -> None:
        with suppress(*_GONE):
            descriptor = os.open(str(pid), os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._folder)
            try:
                send_signal(descriptor, number)
            finally:
                os.close(descriptor)

    def kill(self, is_chosen: Callable[[Process], bool]) -> None:
        """Returns once none of the chosen is left, whatever they fork meanwhile."""
        while chosen := list(filter(is_chosen, self.processes())):
            for process in chosen:
                self.signal(process.pid, signal.SIGKILL)
            time.sleep(0.001)

    def is_stopped(self, pid: int) -> bool:
        """Whether none of its threads can run."""
        threads = (self._stat_fields(f"{pid}/task/{thread}/stat") for thread in self._names(f"{pid}/task"))
        return all(fields[0] in _STOPPED_STATES for fields in threads if fields)

    def is_about_to_stop(self, pid: int) -> bool:
        """Whether it has been sent SIGSTOP, and has not run since."""
        pending = _PENDING_SIGNALS.findall(self._read(f"{pid}/status"))
        return any(int(signals, 16) >> (signal.SIGSTOP - 1) & 1 for signals in pending)

    def open_files(self, pid: int, access: int) -> Iterator[HeldFile]:
        """Those that it has open for all of `access`, as a mode's bits. Raises PermissionError if it hides them."""
        for name in self._names(f"{pid}/fd"):
            with suppress(*_GONE):
                link = os.fsencode(f"{pid}/fd/{name}")
                if os.lstat(link, dir_fd=self._folder).st_mode & access == access:
                    yield HeldFile(os.readlink(link, dir_fd=self._folder), os.stat(link, dir_fd=self._folder).st_ino)

    def shared_mappings(self, pid: int) -> Iterator[HeldFile]:
        """The files that it can write to through memory. Raises PermissionError if it hides them."""
        for inode, path in set(_SHARED_MAPPING.findall(self._read(f"{pid}/maps"))):
            # The kernel escapes a newline but no backslash, so both readings count.
            for reading in {path, path.replace(rb"\012", b"\n")}:
                yield HeldFile(reading, int(inode))

    def tcp_sockets(self) -> Iterator[TcpSocket]:
        """Those in the network of process 1 that some process holds. Each table takes milliseconds to read."""
        for table in ("1/net/tcp", "1/net/tcp6"):
            for port, peer_port, state, inode in _TCP_SOCKET.findall(self._read(table)):
                if int(inode):
                    yield TcpSocket(int(port, 16), int(peer_port, 16), state == _LISTENING, int(inode))

    def has_ipv6(self) -> bool:
        return bool(self._read("1/net/if_inet6"))

    def socket_inodes(self, pid: int) -> set[int]:
        """Empty if it hides its descriptors."""
        inodes = set()
        with suppress(PermissionError):
            for name in self._names(f"{pid}/fd"):
                with suppress(*_GONE):
                    target = os.readlink(f"{pid}/fd/{name}", dir_fd=self._folder)
                    if target.startswith("socket:["):
                        inodes.add(int(target.removeprefix("socket:[").removesuffix("]")))
        return inodes

    def use_more_memory_than(self, limit: int, processes: list[Process]) -> bool:
        """The exact sum makes the kernel walk every page, so it is taken only if an upper bound passes the limit."""
        bound = self.resident_bytes(processes)
        return bound > limit and self._sum_bytes(processes, "smaps_rollup", _PROPORTIONAL) > limit

    def resident_bytes(self, processes: list[Process]) -> int:
        """What they share is counted for each."""
        return self._sum_bytes(processes, "status", _RESIDENT)

    def _describe(self, pid: int) -> Process | None:
        tag = _TAG.search(self._read(f"{pid}/limits"))
        fields = self._stat_fields(f"{pid}/stat")
        # A first thread that has ended may have left others.
        if not fields or (fields[0] in _ENDED_STATES and len(self._names(f"{pid}/task")) <= 1):
            return None
        return Process(pid, int(fields[1]), int(tag[1]) if tag else 0)

    def _sum_bytes(self, processes: list[Process], file: str, kibibytes: re.Pattern[bytes]) -> int:
        total = 0
        for process in processes:
            with suppress(PermissionError):
                total += sum(map(int, kibibytes.findall(self._read(f"{process.pid}/{file}"))))
        return total << 10

    def _stat_fields(self, path: str) -> list[bytes]:
        """The state, the parent's id and the rest. They follow the name, which may hold anything."""
        return self._read(path).rpartition(b")")[2].split(maxsplit=2)

    def _names(self, path: str) -> list[str]:
        with suppress(*_GONE):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._folder)
            try:
                return os.listdir(descriptor)
            finally:
                os.close(descriptor)
        return []

    def _read(self, path: str) -> bytes:
        with suppress(*_GONE), open(os.open(path, os.O_RDONLY, dir_fd=self._folder), "rb", buffering=0) as file:
            return file.readall()
        return b""
