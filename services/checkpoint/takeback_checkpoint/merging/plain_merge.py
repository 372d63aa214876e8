"""The merges that come down to putting entries in place, and so can be worked out on trees, without a workspace."""

from __future__ import annotations

from typing import NamedTuple

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback.type.v1.change_pb2 import LAYOUT_FILES
from takeback_checkpoint.changes.compare import PathChange, changes_between
from takeback_checkpoint.merging.resource_merge import ResourceMerge
from takeback_checkpoint.store.content import ContentReader
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, kind_of, without_subtree
from takeback_checkpoint.tree.parts import PartPair, tree_of
from takeback_checkpoint.tree.tree_store import TreeEdits, TreeStore
from takeback_shared.paths import parent_of


class PlainMerge(NamedTuple):
    """One resource's."""

    changes: list[PathChange]
    """Hidden ones too."""
    recorded_times: dict[bytes, int]
    """For each file that it writes. They give the order of the new times."""
    tree_id: str
    """The result."""


def plain_merge(content: ContentReader, trees: TreeStore, pair: PartPair, target: CheckpointPart) -> PlainMerge | None:
    """None if the merge takes more, so that only the sandbox service can carry it out."""
    if pair.new.layout != LAYOUT_FILES or not target.times_id:
        return None
    changes = list(changes_between(trees, [pair.old], [pair.new], include_hidden=True))
    made_folders = {change.path for change in changes if kind_of(change.new) == FOLDER}
    merge = ResourceMerge(content, pair, target, into_real_folder=False)
    edits = TreeEdits()
    for change in changes:
        if _depends_on_the_workspace(change) or not _fits(trees, tree_of(target), change, made_folders):
            return None
        merge.add_change(change._replace(ignored=merge.is_output(change)))
        edits.put(change.path, change.new)
    if merge.outputs:  # Whether those are current depends on all that the target has changed.
        return None
    times = {each.path: each.modify_time_ns for each in merge.times()}
    written = [change.path for change in changes if kind_of(change.new) == FILE]
    if not times.keys() <= set(written):  # So does whether to touch a file whose bytes stay.
        return None
    # A merge leaves a hidden file with the time at which it is written, which is before it sets the others'.
    first = min(times.values(), default=0)
    recorded_times = {path: times.get(path, first - 1) for path in written}
    return PlainMerge(changes, recorded_times, trees.build(tree_of(target), edits).hex())


def _depends_on_the_workspace(change: PathChange) -> bool:
    """A folder stays if it holds what no checkpoint does, and bytecode is dropped if it would pass for another's."""
    removes_folder = kind_of(change.old) == FOLDER and kind_of(change.new) != FOLDER
    return removes_folder or change.path.endswith(b".pyc")


def _fits(trees: TreeStore, target: bytes, change: PathChange, made_folders: set[bytes]) -> bool:
    """Whether the target holds what the change starts from."""
    if without_subtree(trees.find(target, change.path)) != without_subtree(change.old):
        return False
    parent = parent_of(change.path)
    if change.old != ABSENT or not parent or parent in made_folders:
        return True
    return kind_of(trees.find(target, parent)) == FOLDER
