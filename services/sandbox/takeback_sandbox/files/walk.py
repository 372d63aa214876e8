"""Listing, hashing and copying in bulk. These functions take and return plain values, so a worker can run them."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import os
import stat
import struct
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from blake3 import blake3

from takeback_sandbox.files.folder import Folder, hash_file, is_absent
from takeback_sandbox.model import FILE, SYMLINK, Entry, join
from takeback_shared.limits import is_too_long

if TYPE_CHECKING:
    from takeback_shared.globs import Globs

_CLOCK_REALTIME_COARSE = 5
_FICLONE = 0x40049409
_SIGNATURE = struct.Struct("QQqq")
# Some file systems keep times beyond the years 1678 to 2262, which are all that 64 bits of nanoseconds hold.
_LAST_TIME = (1 << 63) - 1

Owner = tuple[int, int] | None
# What `lstat` says of a path: its mode, its signature, whether it has other hard links, and a file's time.
Seen = tuple[int, bytes, bool, int]


class UnreadableError(Exception):
    """Carries the path and the errno."""


class Scope(NamedTuple):
    """Which paths belong to a resource."""

    exclude: tuple[str, ...] = ()
    without_git: bool = False

    def leaves_out(self, path: bytes, mode: int) -> bool:
        if self.without_git and path == b".git":
            return True
        return bool(self.exclude) and _compiled(self.exclude).match(path, is_folder=stat.S_ISDIR(mode))


@functools.lru_cache(maxsize=64)
def _compiled(globs: tuple[str, ...]) -> Globs:
    from takeback_shared.globs import Globs  # Most workers never need it, and start sooner without.

    return Globs(globs)


def is_special(mode: int) -> bool:
    """Whether it is a socket, a FIFO or a device."""
    return stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def check_length(path: bytes) -> None:
    if is_too_long(path):
        raise UnreadableError(path, errno.ENAMETOOLONG)


def file_clock() -> int:
    """The clock that the kernel stamps files with."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def next_tick() -> int:
    """Waits until that clock has moved on from every stamp so far, and returns it."""
    wait_until(time.time_ns())  # A stamp can be finer than that clock, and so ahead of it.
    return file_clock()


def seen(status: os.stat_result, clock: int) -> Seen:
    """`clock` was read before the stat. A file stamped since can change unnoticed, so it gets no signature."""
    mode, changed = status.st_mode, status.st_ctime_ns
    if stat.S_ISDIR(mode):
        return mode, b"folder", False, 0
    modified = status.st_mtime_ns
    if not -_LAST_TIME <= modified <= _LAST_TIME:
        modified = _LAST_TIME if modified > 0 else -_LAST_TIME
    # A stamp in whole seconds probably comes from a file system that keeps no finer one.
    if changed + (0 if changed % 1_000_000_000 else 2_000_000_000) >= clock:
        return mode, b"", status.st_nlink > 1, modified
    return mode, _SIGNATURE.pack(status.st_size, status.st_ino, modified, changed), status.st_nlink > 1, modified


def wait_for_tick(found: os.stat_result) -> None:
    """Waits until a write would get a later stamp than any so far, on the file system where this was `found`."""
    wait_until(time.time_ns() + (0 if found.st_ctime_ns % 1_000_000_000 else 2_000_000_000))


def wait_until(nanoseconds: int) -> None:
    """Waits until the kernel stamps files with a later time than this."""
    while file_clock() <= nanoseconds:
        time.sleep(0.001)


class FolderListing(NamedTuple):
    digest: bytes
    """Stands for the listing in a later scan. Empty if a file in it has no signature, or is special."""
    children: dict[bytes, Seen]


def list_tree(
    top: bytes, starts: list[bytes], stops: frozenset[bytes], scope: Scope, known: dict[bytes, bytes]
) -> tuple[dict[bytes, FolderListing], dict[bytes, Seen]]:
    """Lists the folders from `starts` down, except those that match their `known` digest. It enters no `stops`.

    Also returns the paths that the scope leaves out.
    """
    listings: dict[bytes, FolderListing] = {}
    excluded: dict[bytes, Seen] = {}
    clock, waiting = file_clock(), list(starts)
    while waiting:
        folder = waiting.pop()
        children: dict[bytes, Seen] = {}
        trusted, prefix = True, folder + b"/" if folder else b""
        for name, status in _statuses(top, folder):
            mode, signature, _, _ = found = seen(status, clock)
            if (scope.exclude or not folder) and scope.leaves_out(prefix + name, mode):
                excluded[prefix + name] = found
                continue
            children[name] = found
            if signature == b"folder":
                if prefix + name not in stops:
                    waiting.append(prefix + name)
            elif not signature or is_special(mode):  # No saved index holds a special file, so each scan must find it.
                trusted = False
        if children:
            check_length(prefix + max(children, key=len))
        parts = [b"%b/%d%b" % (name, found[0], found[1]) for name, found in children.items()]
        digest = blake3(b"\0".join(parts)).digest(16) if trusted else b""
        if not digest or known.get(folder) != digest:
            listings[folder] = FolderListing(digest, children)
    return listings, excluded


def _statuses(top: bytes, folder: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
    try:
        descriptor = os.open(join(top, folder or b"."), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as failure:
        if folder and is_absent(failure):
            return
        raise UnreadableError(folder, failure.errno) from None
    try:
        for name in os.listdir(b"/proc/self/fd/%d" % descriptor):
            try:
                yield name, os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
    except OSError as failure:
        raise UnreadableError(folder, failure.errno) from None
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def reading(path: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        if failure.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UnreadableError(path, failure.errno) from None


def read_entries(top: bytes, paths: list[tuple[bytes, int]]) -> list[Entry | None]:
    """Takes each path with its `st_mode`."""
    entries = []
    with Folder(top) as folder:
        for path, mode in paths:
            with reading(path):
                entries.append(folder.read_entry(path, mode))
    return entries


def copy_entries(source: bytes, target: bytes, owner: Owner, paths: list[bytes]) -> list[tuple[Entry, Seen] | None]:
    """Copies files and symlinks into folders that exist. Returns what each copy holds, and how it looks.

    The copy is what gets hashed, so the result is right even if the source is being edited.
    """
    copies: list[tuple[Entry, Seen] | None] = []
    clone = True
    with Folder(source) as origin, Folder(target) as destination:
        for path in paths:
            with reading(path):
                if (found := _original(origin, path)) is None:
                    copies.append(None)
                    continue
                status, original = found
                parent, name = destination.at(path)
                if isinstance(original, bytes):
                    entry = Entry(SYMLINK, 0, 0, original)
                    os.symlink(entry.data, name, dir_fd=parent)
                    if owner:
                        os.chown(name, *owner, dir_fd=parent, follow_symlinks=False)
                else:
                    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
                    with original, open(os.open(name, flags, 0o600, dir_fd=parent), "r+b") as copy:
                        clone = clone and _clone(original, copy)
                        content = hash_file(copy) if clone else hash_file(original, copy)
                        entry = Entry(FILE, stat.S_IMODE(status.st_mode), *content)
                        copy.flush()
                        if owner:
                            os.fchown(copy.fileno(), *owner)
                        os.fchmod(copy.fileno(), entry.mode)
                        os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
                # The caller waits for the clock to tick before anything else can write to the copy.
                copies.append((entry, seen(os.lstat(name, dir_fd=parent), 1 << 63)))
    return copies


def _original(origin: Folder, path: bytes) -> tuple[os.stat_result, BinaryIO | bytes] | None:
    """A file, opened, or a symlink's target. None if it is neither any more, as happens beside a running build."""
    status = origin.stat(path)
    try:
        if status is not None and stat.S_ISLNK(status.st_mode):
            return status, origin.link_target(path)
        if status is not None and stat.S_ISREG(status.st_mode):
            return status, origin.open(path)
    except OSError as failure:
        if not is_absent(failure) and failure.errno != errno.EINVAL:  # `readlink` says so of what is no symlink.
            raise
    return None


def _clone(original: BinaryIO, copy: BinaryIO) -> bool:
    try:
        fcntl.ioctl(copy, _FICLONE, original.fileno())
    except OSError:
        return False  # No reflinks here. A real fault shows again in the plain copy.
    return True


def link_entries(source: bytes, target: bytes, paths: list[bytes]) -> list[None]:
    for path in paths:
        os.link(join(source, path), join(target, path), follow_symlinks=False)
    return []
