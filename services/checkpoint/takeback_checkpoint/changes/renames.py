"""Renames among the changes between two checkpoints."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from takeback.type.v1.change_pb2 import LAYOUT_FILES
from takeback_checkpoint.changes.compare import PathChange
from takeback_checkpoint.store.content import ContentReader, StoredFile
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, SYMLINK, Entry, kind_of
from takeback_shared.contracts import renames


class FoundRenames:
    """Found once among all the changes, and then applied to any page of them."""

    def __init__(self, content: ContentReader, changes: Iterable[PathChange]) -> None:
        self._by_new_path: dict[bytes, tuple[PathChange, renames.Rename]] = {}
        self._old_paths: set[bytes] = set()
        for resource, found in groupby(filter(_may_be_renamed, changes), key=lambda change: change.resource):
            self._find(content, resource.encode() + b"/", {change.path: change for change in found})

    def join(self, changes: Iterable[PathChange]) -> Iterator[PathChange]:
        """The changes, with each rename as one."""
        for change in changes:
            if change.full_path in self._by_new_path:
                removal, rename = self._by_new_path[change.full_path]
                yield change._replace(old=removal.old, old_path=removal.path, similarity=int(100 * rename.similarity))
            elif change.full_path not in self._old_paths:
                yield change

    def _find(self, content: ContentReader, label: bytes, changes: dict[bytes, PathChange]) -> None:
        def read(file: renames.ComparedFile) -> bytes:
            return content.read(StoredFile(file.identity, file.size, label + file.path))

        side = side_of(changes.values())
        for old_path, rename in renames.find_renames(side, side.deleted, read, read).items():
            self._by_new_path[label + rename.path] = changes[old_path], rename
            self._old_paths.add(label + old_path)


def _may_be_renamed(change: PathChange) -> bool:
    comes_or_goes = ABSENT in (change.old, change.new)
    return comes_or_goes and change.layout == LAYOUT_FILES and not change.ignored


def side_of(changes: Iterable[PathChange]) -> renames.MergeSide:
    """What the changes to one resource deleted, added and changed."""
    side = renames.MergeSide()
    for change in changes:
        removes_folder = kind_of(change.old) == FOLDER and kind_of(change.new) != FOLDER
        side.note(change.path, _file(change.path, change.old), _file(change.path, change.new), removes_folder)
    return side


def _file(path: bytes, entry: Entry) -> renames.ComparedFile | None:
    if kind_of(entry) == FILE:
        return renames.ComparedFile(path, is_symlink=False, size=entries.size(entry), identity=entries.object_id(entry))
    if kind_of(entry) == SYMLINK:
        return renames.ComparedFile(path, is_symlink=True, size=0, identity=entries.link_target(entry))
    return None
