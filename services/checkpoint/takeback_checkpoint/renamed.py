"""Renames among the changes between two checkpoints."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from takeback.type.v1.change_pb2 import LAYOUT_FILES
from takeback_checkpoint.changes import Change
from takeback_checkpoint.store.content import Content, File
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, SYMLINK, Entry
from takeback_shared import renames


class Renames:
    """Is found from all the changes, and then serves for any part of them."""

    def __init__(self, content: Content, changes: Iterable[Change]) -> None:
        self._by_new_path: dict[bytes, tuple[Change, renames.Rename]] = {}
        self._old_paths: set[bytes] = set()
        for resource, found in groupby(filter(_may_be_renamed, changes), key=lambda change: change.resource):
            self._find(content, resource.encode() + b"/", {change.path: change for change in found})

    def joined(self, changes: Iterable[Change]) -> Iterator[Change]:
        """The changes, with each rename as one."""
        for change in changes:
            if change.full_path in self._by_new_path:
                removal, rename = self._by_new_path[change.full_path]
                yield change._replace(old=removal.old, old_path=removal.path, similarity=int(100 * rename.similarity))
            elif change.full_path not in self._old_paths:
                yield change

    def _find(self, content: Content, label: bytes, changes: dict[bytes, Change]) -> None:
        def read(file: renames.File) -> bytes:
            return content.read(File(file.identity, file.size, label + file.path))

        side = side_of(changes.values())
        for old_path, rename in renames.find_renames(side, side.deleted, read, read).items():
            self._by_new_path[label + rename.path] = changes[old_path], rename
            self._old_paths.add(label + old_path)


def _may_be_renamed(change: Change) -> bool:
    comes_or_goes = ABSENT in (change.old, change.new)
    return comes_or_goes and change.layout == LAYOUT_FILES and not change.ignored


def side_of(changes: Iterable[Change]) -> renames.Side:
    """For the changes of one resource."""
    side = renames.Side()
    for change in changes:
        removes_folder = change.old[0] == FOLDER and change.new[0] != FOLDER
        side.note(change.path, _file(change.path, change.old), _file(change.path, change.new), removes_folder)
    return side


def _file(path: bytes, entry: Entry) -> renames.File | None:
    if entry[0] == FILE:
        return renames.File(path, False, entries.size(entry), entries.object_id(entry))
    if entry[0] == SYMLINK:
        return renames.File(path, True, 0, entries.link_target(entry))
    return None
