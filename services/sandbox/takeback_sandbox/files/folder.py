"""Access to paths under a top folder that never goes through a symlink."""

from __future__ import annotations

import errno
import os
import stat
from typing import BinaryIO, Self

from blake3 import blake3

from takeback_sandbox.entries import FILE, FOLDER, SYMLINK, Entry
from takeback_sandbox.files.sparse import write_sparsely
from takeback_shared.contracts.limits import MAX_FILE_BYTES

# What a socket, FIFO or device looks like: equal to nothing that a checkpoint holds.
SPECIAL = Entry(0, 0, 0, b"")
BLOCK_BYTES = 1 << 20
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def is_absent(failure: OSError) -> bool:
    """Whether a failure means only that the path, or a folder above it, is not there as such."""
    return failure.errno in _ABSENT


class Folder:
    def __init__(self, top: bytes | os.PathLike[str]) -> None:
        # Paths mostly come sorted, so the folders above the last one stay open.
        self._names: list[bytes] = []
        self._prefix: bytes | None = b""
        self._descriptors = [os.open(top, os.O_PATH | os.O_DIRECTORY)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in self._descriptors:
            os.close(descriptor)

    def at(self, path: bytes) -> tuple[int, bytes]:
        """The descriptor of the folder that holds `path`, good until the next call, and the name inside it."""
        name = path.rpartition(b"/")[2]
        prefix = path[: len(path) - len(name)]
        if prefix != self._prefix:
            self._enter(prefix)
        return self._descriptors[-1], name or b"."

    def _enter(self, prefix: bytes) -> None:
        self._prefix = None  # Stays so if a folder on the way cannot be opened.
        names = prefix.split(b"/")[:-1]
        while self._names != names[: len(self._names)]:
            self._names.pop()
            os.close(self._descriptors.pop())
        for part in names[len(self._names) :]:
            flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
            self._descriptors.append(os.open(part, flags, dir_fd=self._descriptors[-1]))
            self._names.append(part)
        self._prefix = prefix

    def stat(self, path: bytes) -> os.stat_result | None:
        try:
            parent, name = self.at(path)
            return os.stat(name, dir_fd=parent, follow_symlinks=False)
        except OSError as failure:
            if is_absent(failure):
                return None
            raise

    def open(self, path: bytes) -> BinaryIO:
        """Opens a regular file. Whatever else took its place counts as absent, and a FIFO does not block."""
        descriptor, _ = self.open_descriptor(path)
        return open(descriptor, "rb", buffering=0)

    def open_descriptor(self, path: bytes) -> tuple[int, os.stat_result]:
        """The same, for loops over many files, where a file object costs more than the reading."""
        parent, name = self.at(path)
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            os.close(descriptor)
            number = errno.EFBIG if stat.S_ISREG(status.st_mode) else errno.ENOENT
            raise OSError(number, os.strerror(number))
        return descriptor, status

    def read_start(self, path: bytes, size: int) -> bytes:
        """That many bytes of a regular file, or all of a shorter one."""
        descriptor, _ = self.open_descriptor(path)
        try:
            data = os.read(descriptor, size)
            while len(data) < size and (more := os.read(descriptor, size - len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)

    def names(self, path: bytes) -> list[bytes]:
        parent, name = self.at(path)
        descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            return [os.fsencode(child) for child in os.listdir(descriptor)]
        finally:
            os.close(descriptor)

    def link_target(self, path: bytes) -> bytes:
        parent, name = self.at(path)
        return os.readlink(name, dir_fd=parent)

    def chmod(self, path: bytes, mode: int) -> None:
        """Sets a folder's mode. Linux has no `lchmod`, so this goes through a descriptor."""
        parent, name = self.at(path)
        descriptor = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            os.chmod(f"/proc/self/fd/{descriptor}", mode)
        finally:
            os.close(descriptor)

    def entry(self, path: bytes) -> Entry | None:
        """What the path holds now. A file is read and hashed."""
        found = self.stat(path)
        return None if found is None else self.read_entry(path, found.st_mode)

    def read_entry(self, path: bytes, mode: int) -> Entry | None:
        """The same, for a path whose `st_mode` is known."""
        try:
            if stat.S_ISREG(mode):
                with self.open(path) as file:
                    return Entry(FILE, stat.S_IMODE(mode), *hash_file(file))
            if stat.S_ISLNK(mode):
                return Entry(SYMLINK, 0, 0, self.link_target(path))
        except OSError as failure:
            if is_absent(failure):
                return None
            raise
        return Entry(FOLDER, stat.S_IMODE(mode), 0, b"") if stat.S_ISDIR(mode) else SPECIAL


def hash_file(file: BinaryIO, copy_to: BinaryIO | None = None) -> tuple[int, bytes]:
    """The size and hash of what is left in a file."""
    hasher = blake3()
    size = 0
    block_bytes = 1 << 16
    while block := file.read(block_bytes):
        hasher.update(block)
        size += len(block)
        if copy_to is not None:
            write_sparsely(copy_to, block)
        if len(block) == block_bytes:
            block_bytes = BLOCK_BYTES
    return size, hasher.digest()
