"""Finds the processes that work in a folder or have it open, which a copy-up would leave in a removed one."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from takeback_sandbox.process.renames.copy_up import Identity, identity_of

_UNSEEN = (FileNotFoundError, ProcessLookupError, PermissionError)
_REMOVED = b" (deleted)"


class FolderUse(NamedTuple):
    path: bytes
    is_removed: bool
    descriptor: int | None
    """None for the working folder."""
    open_flags: int


class Processes:
    """The machine's /proc, in which the supervisor can look into the sandbox's processes and no others."""

    def __init__(self) -> None:
        self.folder = os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)

    def read(self, path: str) -> bytes:
        with open(os.open(path, os.O_RDONLY, dir_fd=self.folder), "rb") as file:
            return file.read()

    def process_of(self, thread: int) -> int:
        return int(self._field(f"{thread}/status", b"Tgid"))

    def occupants(self, folders: Container[Identity]) -> dict[int, list[FolderUse]]:
        """By process id."""
        pids = {int(name) for name in os.listdir(self.folder) if name.isdecimal()} - {os.getpid()}
        found = {pid: list(self._uses(pid, folders)) for pid in pids}
        return {pid: uses for pid, uses in found.items() if uses}

    def _uses(self, pid: int, folders: Container[Identity]) -> Iterator[FolderUse]:
        with suppress(*_UNSEEN):
            yield from self._use(pid, None, folders)
            listed = os.open(f"{pid}/fd", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.folder)
            try:
                names = os.listdir(listed)
            finally:
                os.close(listed)
            for name in names:
                with suppress(*_UNSEEN):
                    yield from self._use(pid, int(name), folders)

    def _use(self, pid: int, descriptor: int | None, folders: Container[Identity]) -> Iterator[FolderUse]:
        link = f"{pid}/cwd" if descriptor is None else f"{pid}/fd/{descriptor}"
        status = os.stat(link, dir_fd=self.folder)
        if stat.S_ISDIR(status.st_mode) and identity_of(status) in folders:
            path = os.readlink(os.fsencode(link), dir_fd=self.folder)
            flags = 0 if descriptor is None else int(self._field(f"{pid}/fdinfo/{descriptor}", b"flags"), 8)
            yield FolderUse(path.removesuffix(_REMOVED), path.endswith(_REMOVED), descriptor, flags)

    def _field(self, path: str, name: bytes) -> bytes:
        values: list[bytes] = re.findall(rb"^%b:\s*(\d+)" % name, self.read(path), re.MULTILINE)
        return values[0]
