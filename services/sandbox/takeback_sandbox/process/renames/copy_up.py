"""Moves a folder wholly into an overlay's upper layer, working only through the overlay.

The kernel copies a file up at any change. A folder stays tied to the base, so it is replaced by a new one that takes
over its contents. Files keep their identity, and with it their times, locks and open descriptors.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

Identity = tuple[int, int]
"""A device and an inode."""


def identity_of(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


class CopyUp:
    """Call `copy_files`, and then `replace_folders`. Wherever either stops, each path holds what it held."""

    def __init__(self, parent: int, name: bytes, raise_if_unwanted: Callable[[], None]) -> None:
        self._parent = parent
        self._raise_if_unwanted = raise_if_unwanted
        self.folders = self._tied_folders(name)
        """Those that the kernel would not rename, parents first. Empty if there is nothing to do."""

    def copy_files(self) -> None:
        """This is the slow part, and the one that can fill the disk. Nothing moves yet."""
        for folder in self.folders:
            for path, mode in self._children(folder):
                self._raise_if_unwanted()
                if stat.S_ISREG(mode):
                    os.chmod(path, stat.S_IMODE(mode), dir_fd=self._parent)

    def replace_folders(self) -> None:
        for folder in reversed(self.folders):
            self._raise_if_unwanted()
            above, name = os.path.split(folder)
            with _opened(self._parent, above or b".") as parent, keeping_times(parent):
                _replace(parent, name)

    def _tied_folders(self, top: bytes) -> dict[bytes, Identity]:
        tied = {}
        with _occupied_folder(self._parent) as occupied:
            waiting = [top]
            while waiting:
                folder = waiting.pop()
                if self._is_tied(folder, occupied):
                    tied[folder] = identity_of(os.lstat(folder, dir_fd=self._parent))
                    waiting += [path for path, mode in self._children(folder) if stat.S_ISDIR(mode)]
        return tied

    def _is_tied(self, folder: bytes, occupied: bytes) -> bool:
        """No rename onto a folder with contents succeeds, and the kernel gives its other reason first."""
        try:
            os.rename(folder, occupied, src_dir_fd=self._parent, dst_dir_fd=self._parent)
        except OSError as failure:
            if failure.errno not in (errno.EXDEV, errno.ENOTEMPTY, errno.EEXIST):
                raise
            return failure.errno == errno.EXDEV
        # Another process has emptied it.
        os.rename(occupied, folder, src_dir_fd=self._parent, dst_dir_fd=self._parent)
        return False

    def _children(self, folder: bytes) -> Iterator[tuple[bytes, int]]:
        """Each path with its `st_mode`."""
        with _opened(self._parent, folder) as descriptor:
            for name in os.listdir(descriptor):
                try:
                    mode = os.lstat(name, dir_fd=descriptor).st_mode
                except FileNotFoundError:
                    continue
                yield folder + b"/" + os.fsencode(name), mode


def _replace(parent: int, name: bytes) -> None:
    draft = draft_name()
    with _opened(parent, name) as old:
        status = os.fstat(old)
        os.mkdir(draft, 0o700, dir_fd=parent)
        with _opened(parent, draft) as new:
            try:
                _copy_attributes(old, new)
                _move_children(old, new)
                while not _take_place(parent, draft, name):
                    _move_children(old, new)
            except OSError:
                _move_children(new, old)
                os.rmdir(draft, dir_fd=parent)
                os.utime(old, ns=(status.st_atime_ns, status.st_mtime_ns))
                raise
            os.chmod(new, stat.S_IMODE(status.st_mode))
            os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))


def _take_place(parent: int, draft: bytes, name: bytes) -> bool:
    """False if another process has just put something into the old folder."""
    try:
        os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    except OSError as failure:
        if failure.errno != errno.ENOTEMPTY:
            raise
        return False
    return True


def _move_children(source: int, target: int) -> None:
    for name in os.listdir(source):
        try:
            os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)
        except FileNotFoundError:
            continue  # Another process has removed it.


def _copy_attributes(old: int, new: int) -> None:
    """The new folder may have inherited ACLs. Its security label is the policy's business."""
    for key in os.listxattr(new):
        if key.startswith("system."):
            os.removexattr(new, key)
    for key in os.listxattr(old):
        if key.startswith(("user.", "system.")):
            os.setxattr(new, key, os.getxattr(old, key))


@contextmanager
def keeping_times(folder: int) -> Iterator[None]:
    before = os.fstat(folder)
    try:
        yield
    finally:
        os.utime(".", ns=(before.st_atime_ns, before.st_mtime_ns), dir_fd=folder)


@contextmanager
def _occupied_folder(parent: int) -> Iterator[bytes]:
    name = draft_name()
    os.mkdir(name, dir_fd=parent)
    try:
        os.mkdir(name + b"/occupant", dir_fd=parent)
        try:
            yield name
        finally:
            os.rmdir(name + b"/occupant", dir_fd=parent)
    finally:
        os.rmdir(name, dir_fd=parent)


@contextmanager
def _opened(parent: int, path: bytes) -> Iterator[int]:
    descriptor = os.open(path, _FOLDER, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def draft_name() -> bytes:
    return b".takeback-" + os.urandom(8).hex().encode()
