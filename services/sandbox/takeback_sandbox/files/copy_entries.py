"""Copies or links files in bulk. These functions take and return plain values, so a worker can run them."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable

from blake3 import blake3

from takeback_sandbox.entries import FILE, SYMLINK, Owner, join
from takeback_sandbox.files.folder import BLOCK_BYTES, Folder, hash_file, is_absent
from takeback_sandbox.files.sparse import has_empty_page
from takeback_sandbox.files.walk import Seen, raise_unreadable, seen
from takeback_sandbox.host.reflinks import clone

# The fields of a copy's `Entry`, and how it looks. Plain tuples pass between processes several times faster.
Copied = tuple[tuple[int, int, int, bytes], Seen]
# Takes descriptors of an original and of its empty copy, and the original's size. Returns the copy's size and hash.
_Fill = Callable[[int, int, int], tuple[int, bytes]]
# The caller waits for the clock to tick before anything else can write to a copy, so each has a signature.
_ANY_LATER_TIME = 1 << 63


def copy_entries(source: bytes, target: bytes, owner: Owner, paths: list[bytes]) -> list[Copied | None]:
    """Copies files and symlinks into folders that exist. None stands for a path that is neither any more.

    The copy is what gets hashed, so the result is right even if the source is being edited.
    """
    may_clone = True

    def fill(original: int, copy: int, size: int) -> tuple[int, bytes]:
        nonlocal may_clone
        if may_clone:  # After one failure, no other file is tried.
            may_clone = clone(original, copy)
        if not may_clone:
            return _copy_content(original, copy, size)
        with open(copy, "rb", buffering=0, closefd=False) as cloned:
            return hash_file(cloned)

    return _copy_each(source, target, owner, paths, fill)


def clone_entries(source: bytes, target: bytes, owner: Owner, paths: list[bytes]) -> list[Seen | None]:
    """As `copy_entries`, from a source that never changes. Its hashes are known, so no reflink is read."""

    def fill(original: int, copy: int, size: int) -> tuple[int, bytes]:
        if clone(original, copy):
            return size, b""
        return _copy_content(original, copy, size)

    return [None if copied is None else copied[1] for copied in _copy_each(source, target, owner, paths, fill)]


def link_entries(source: bytes, target: bytes, paths: list[bytes]) -> list[None]:
    for path in paths:
        os.link(join(source, path), join(target, path), follow_symlinks=False)
    return []


def _copy_each(source: bytes, target: bytes, owner: Owner, paths: list[bytes], fill: _Fill) -> list[Copied | None]:
    copies = []
    with Folder(source) as origin, Folder(target) as destination:
        for path in paths:
            try:
                copies.append(_copy_path(origin, destination, path, owner, fill))
            except OSError as failure:
                raise_unreadable(path, failure)
    return copies


def _copy_path(origin: Folder, destination: Folder, path: bytes, owner: Owner, fill: _Fill) -> Copied | None:
    try:
        original, status = origin.open_descriptor(path)
    except OSError as failure:
        if not is_absent(failure):
            raise
        return _copy_symlink(origin, destination, path, owner)
    try:
        parent, name = destination.at(path)
        copy = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        try:
            size, content_id = fill(original, copy, status.st_size)
            mode = stat.S_IMODE(status.st_mode)
            if owner:
                os.fchown(copy, *owner)
            os.fchmod(copy, mode)
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
            return (FILE, mode, size, content_id), seen(os.fstat(copy), _ANY_LATER_TIME)
        finally:
            os.close(copy)
    finally:
        os.close(original)


def _copy_symlink(origin: Folder, destination: Folder, path: bytes, owner: Owner) -> Copied | None:
    """None if it is no symlink either, as happens beside a running build."""
    try:
        link_target = origin.link_target(path)
    except OSError as failure:
        if is_absent(failure) or failure.errno == errno.EINVAL:  # `readlink` says so of what is no symlink.
            return None
        raise
    parent, name = destination.at(path)
    os.symlink(link_target, name, dir_fd=parent)
    if owner:
        os.chown(name, *owner, dir_fd=parent, follow_symlinks=False)
    return (SYMLINK, 0, 0, link_target), seen(os.lstat(name, dir_fd=parent), _ANY_LATER_TIME)


def _copy_content(original: int, copy: int, size: int) -> tuple[int, bytes]:
    """Most files take one read and one write. Asking for a byte more shows whether the file has grown."""
    if size < BLOCK_BYTES:
        data = os.pread(original, size + 1, 0)
        if len(data) == size and not has_empty_page(data):
            written = 0
            while written < size:
                written += os.write(copy, data[written:])
            return size, blake3(data).digest()
    with open(original, "rb", buffering=0, closefd=False) as reading, open(copy, "wb", closefd=False) as writing:
        return hash_file(reading, writing)
