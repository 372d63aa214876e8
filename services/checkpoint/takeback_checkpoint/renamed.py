"""Renames among the changes between two checkpoints."""

from __future__ import annotations

from collections.abc import Iterable

from takeback_checkpoint.changes import Change
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import FILE, FOLDER, SYMLINK, Entry
from takeback_shared import renames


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
