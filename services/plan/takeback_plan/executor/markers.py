"""Follows the conflicts that a rebase or a revert left in the workspace, until someone resolves them."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, Entry
from takeback_plan.domain.state import MergeConflict, Position
from takeback_plan.downstream import Downstream

# With the sandbox service's labels: a file may show other markers on purpose, as a guide to git does.
_MARKERS = (b"\n<<<<<<< plan", b"\n>>>>>>> incoming")
_LONGEST = max(map(len, _MARKERS))


def reviewed_conflicts(
    downstream: Downstream, known: Sequence[MergeConflict], checkpoint_id: str, new: Sequence[MergeConflict] = ()
) -> list[MergeConflict]:
    """The known conflicts and the new ones, each with its status in this checkpoint."""
    conflicts = {(each.resource, each.path): each for each in known}
    conflicts |= {(each.resource, each.path): each.but(checkpoint_id=checkpoint_id) for each in new}
    return [each.but(status=_status(downstream, each, checkpoint_id)) for each in conflicts.values()]


def relevant_conflicts(downstream: Downstream, position: Position, *, include_ignored: bool) -> list[MergeConflict]:
    """The position's conflicts, less those in paths that an Apply leaves out."""
    conflicts = reviewed_conflicts(downstream, position.conflicts, position.checkpoint_id)
    if include_ignored or not any(each.ignored for each in conflicts):
        return conflicts
    written = downstream.places(position.base.checkpoint_id, position.checkpoint_id, ignored=False)
    return [each for each in conflicts if not each.ignored or (each.resource, each.path) in written]


def _status(downstream: Downstream, conflict: MergeConflict, checkpoint_id: str) -> str:
    entry = downstream.entry(checkpoint_id, conflict.resource, conflict.path)
    if entry.kind == ENTRY_KIND_FILE and _has_markers(downstream, entry):
        return "marked"
    untouched = entry == downstream.entry(conflict.checkpoint_id, conflict.resource, conflict.path)
    return "unmarked" if untouched else "resolved"


def _has_markers(downstream: Downstream, entry: Entry) -> bool:
    window = b"\n"
    for piece in downstream.read(entry):
        window = window[-_LONGEST:] + piece
        if any(marker in window for marker in _MARKERS):
            return True
    return False
