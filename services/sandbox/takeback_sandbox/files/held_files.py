"""Finds a sandbox's own paths for the files that running processes hold.

A process can write to such a file through `mmap`. inotify does not report that, and the file's times may not show it.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.entries import FILE, is_kind
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.mount import Mount

_DELETED = b" (deleted)"


class HeldFile(NamedTuple):
    path: bytes
    """As the process sees it, and as /proc gives it."""
    inode: int

    @property
    def former_path(self) -> bytes | None:
        """Set if the name by which it was opened has been deleted or replaced."""
        return self.path.removesuffix(_DELETED) if self.path.endswith(_DELETED) else None


class UnindexedLayers(NamedTuple):
    """Those of a plain user's overlay, where /proc may know a copied-up file only by its number in the base."""

    base: Path
    upper: Path


class HeldFileFinder:
    def __init__(self, index: Index, mount: Mount, layers: UnindexedLayers | None) -> None:
        self._layers = layers
        self._is_of_base: dict[int, bool] = {}
        self._index = index
        self._mount = mount
        self._other_names: dict[int, bytes | None] = {}
        """By inode, where a file is that is held by a deleted name. One that is nowhere cannot come back."""

    def paths_of(self, held: Collection[HeldFile]) -> set[bytes]:
        inside = {path: file for file in held if (path := self._mount.path_inside(file.path))}
        paths = {path for path in inside if is_kind(self._index.entry(path), FILE)}
        if paths != inside.keys() or any(map(self._index.is_linked, paths)):
            paths.update(self._index.linked())  # It may be held by another name of one of these.
        nameless = {file.inode for file in held if file.former_path and self._mount.path_inside(file.path)}
        others = self._find_other_names(nameless) | self._find_possible_copies()
        return paths | {path for path in others if self._index.entry(path)}

    def _find_possible_copies(self) -> set[bytes]:
        """If a file of the base is held and cannot be found, any file in the upper folder may be its copy."""
        lost = {inode for inode, path in self._other_names.items() if path is None}
        if self._layers is None or not lost:
            return set()
        if lost - self._is_of_base.keys():
            in_base = {inode for _, inode in _walk(bytes(self._layers.base))}
            self._is_of_base = {inode: inode in in_base for inode in lost}
        if not any(self._is_of_base[inode] for inode in lost):
            return set()
        return {path for path, _ in _walk(bytes(self._layers.upper))}

    def _find_other_names(self, inodes: set[int]) -> set[bytes]:
        known = {inode: path for inode, path in self._other_names.items() if inode in inodes}
        if inodes:
            with Folder(self._index.top) as folder:
                has_moved = any(path and _inode_at(folder, path) != inode for inode, path in known.items())
                if has_moved or inodes != known.keys():
                    known = dict.fromkeys(inodes)
                    known |= {inode: path for path, inode in _walk(self._index.top) if inode in inodes}
        self._other_names = known
        return set(filter(None, known.values()))


def _walk(top: bytes) -> Iterator[tuple[bytes, int]]:
    """Each file with its inode. The index will not do, since the name that is wanted may be a new one."""
    for folder, _, names, descriptor in os.fwalk(top + b"/."):
        for name in names:
            path = os.path.relpath(os.path.join(folder, name), top)
            with suppress(PermissionError):  # The next capture reports that.
                yield path, os.stat(name, dir_fd=descriptor, follow_symlinks=False).st_ino


def _inode_at(folder: Folder, path: bytes) -> int:
    try:
        status = folder.stat(path)
    except PermissionError:  # The next capture reports that.
        return 0
    return 0 if status is None else status.st_ino
