"""Copies or links files in bulk. These functions take and return plain values, so a worker can run them."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from typing import BinaryIO

from takeback_sandbox.entries import FILE, SYMLINK, Entry, Owner, join
from takeback_sandbox.files.folder import Folder, hash_file, is_absent
from takeback_sandbox.files.walk import Seen, reporting_unreadable, seen

_FICLONE = 0x40049409


def copy_entries(source: bytes, target: bytes, owner: Owner, paths: list[bytes]) -> list[tuple[Entry, Seen] | None]:
    """Copies files and symlinks into folders that exist. Returns what each copy holds, and how it looks.

    The copy is what gets hashed, so the result is right even if the source is being edited.
    """
    copies: list[tuple[Entry, Seen] | None] = []
    clone = True
    with Folder(source) as origin, Folder(target) as destination:
        for path in paths:
            with reporting_unreadable(path):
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
                        if clone:  # After one failure, no other file is tried.
                            clone = _clone(original, copy)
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
