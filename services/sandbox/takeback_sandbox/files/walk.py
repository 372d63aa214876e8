"""Lists and hashes files in bulk. These functions take and return plain values, so a worker can run them."""

from __future__ import annotations

import contextlib
import errno
import marshal
import operator
import os
import stat
import struct
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from blake3 import blake3

from takeback_sandbox.entries import Entry, Scope, join
from takeback_sandbox.files.clock import file_clock, stamp_error
from takeback_sandbox.files.folder import Folder, is_absent
from takeback_shared.contracts.limits import is_too_long

_SIGNATURE = struct.Struct("QQqq")
_STAMP = operator.attrgetter("st_mode", "st_size", "st_ino", "st_mtime_ns", "st_ctime_ns")
# Later versions write equal values differently if they are the same object.
_MARSHAL_VERSION = 2
# Some file systems keep times beyond the years 1678 to 2262, which are all that 64 bits of nanoseconds hold.
_LAST_TIME = (1 << 63) - 1

# What `lstat` says of a path: its mode, its signature, whether it has other hard links, and a file's time.
# A plain tuple, because a scan makes one for each path and sends it between processes.
Seen = tuple[int, bytes, bool, int]


class UnreadableError(Exception):
    """Carries the path and the errno."""


def is_special(mode: int) -> bool:
    """Whether it is a socket, a FIFO or a device."""
    return stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def check_length(path: bytes) -> None:
    if is_too_long(path):
        raise UnreadableError(path, errno.ENAMETOOLONG)


def seen(status: os.stat_result, clock: int) -> Seen:
    """`clock` was read before the stat. A file stamped since can change unnoticed, so it gets no signature."""
    mode = status.st_mode
    changed = status.st_ctime_ns
    if stat.S_ISDIR(mode):
        return mode, b"folder", False, 0
    modified = status.st_mtime_ns
    if not -_LAST_TIME <= modified <= _LAST_TIME:
        modified = _LAST_TIME if modified > 0 else -_LAST_TIME
    if changed + stamp_error(changed) >= clock:
        return mode, b"", status.st_nlink > 1, modified
    return mode, _SIGNATURE.pack(status.st_size, status.st_ino, modified, changed), status.st_nlink > 1, modified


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
    clock = file_clock()
    waiting = list(starts)
    while waiting:
        folder = waiting.pop()
        prefix = folder + b"/" if folder else b""
        statuses = statuses_in(top, folder)
        if scope.exclude or not folder:
            for name in [name for name, status in statuses.items() if scope.leaves_out(prefix + name, status.st_mode)]:
                excluded[prefix + name] = seen(statuses.pop(name), clock)
        folders = folders_among(statuses)
        waiting += [prefix + name for name in folders if prefix + name not in stops]
        digest = _digest(statuses, folders)
        if known.get(folder) != digest:
            listings[folder] = _listing(prefix, statuses, digest, clock)
    return listings, excluded


def digest_folders(top: bytes, folders: list[bytes]) -> dict[bytes, bytes]:
    """The digests that `list_tree` would find, if nothing in these folders is left out."""
    digests = {}
    for folder in folders:
        statuses = statuses_in(top, folder)
        digests[folder] = _digest(statuses, folders_among(statuses))
    return digests


def folders_among(statuses: dict[bytes, os.stat_result]) -> list[bytes]:
    return [name for name, status in statuses.items() if stat.S_ISDIR(status.st_mode)]


def _digest(statuses: dict[bytes, os.stat_result], folders: list[bytes]) -> bytes:
    """Covers all that a signature does. Most folders are unchanged, and need no more work for each file than this."""
    stamps = dict(zip(statuses, map(_STAMP, statuses.values()), strict=True))
    for name in folders:
        stamps[name] = (statuses[name].st_mode,)
    return blake3(marshal.dumps(stamps, _MARSHAL_VERSION)).digest(16)


def _listing(prefix: bytes, statuses: dict[bytes, os.stat_result], digest: bytes, clock: int) -> FolderListing:
    children = {name: seen(status, clock) for name, status in statuses.items()}
    if children:
        check_length(prefix + max(children, key=len))
    # No saved index holds a special file, so each scan must find it.
    is_trusted = all(signature and not is_special(mode) for mode, signature, _, _ in children.values())
    return FolderListing(digest if is_trusted else b"", children)


def statuses_in(top: bytes, folder: bytes) -> dict[bytes, os.stat_result]:
    """By name. A folder that has gone is empty."""
    try:
        descriptor = os.open(join(top, folder or b"."), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as failure:
        if folder and is_absent(failure):
            return {}
        raise UnreadableError(folder, failure.errno) from None
    statuses = {}
    try:
        for name in os.listdir(b"/proc/self/fd/%d" % descriptor):
            try:
                statuses[name] = os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
    except OSError as failure:
        raise UnreadableError(folder, failure.errno) from None
    finally:
        os.close(descriptor)
    return statuses


@contextlib.contextmanager
def reporting_unreadable(path: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise_unreadable(path, failure)


def raise_unreadable(path: bytes, failure: OSError) -> NoReturn:
    """A full disk is no fault of the path's, and is raised as it is."""
    if failure.errno in (errno.ENOSPC, errno.EDQUOT):
        raise failure
    raise UnreadableError(path, failure.errno) from None


def read_entries(top: bytes, paths: list[tuple[bytes, int]]) -> list[Entry | None]:
    """Takes each path with its `st_mode`."""
    entries = []
    with Folder(top) as folder:
        for path, mode in paths:
            with reporting_unreadable(path):
                entries.append(folder.read_entry(path, mode))
    return entries
