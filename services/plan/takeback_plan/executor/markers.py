"""Follows the conflicts that a rebase or a revert left in the workspace, until someone resolves them."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, Conflict, Entry
from takeback_plan.domain.state import MergeConflict
from takeback_plan.downstream import Downstream

_MARKERS = (b"\n<<<<<<< ", b"\n>>>>>>> ")


def reviewed_conflicts(
    downstream: Downstream, known: Sequence[MergeConflict], checkpoint_id: str, new: Sequence[Conflict] = ()
) -> list[MergeConflict]:
    """The known conflicts and the new ones, each with its status in this checkpoint."""
    conflicts = {(each.resource, each.path): each for each in known}
    for each in new:
        conflicts[each.resource, each.path] = MergeConflict(
            resource=each.resource, path=each.path, reason=each.reason, checkpoint_id=checkpoint_id
        )
    return [each.but(status=_status(downstream, each, checkpoint_id)) for each in conflicts.values()]


def _status(downstream: Downstream, conflict: MergeConflict, checkpoint_id: str) -> str:
    entry = downstream.entry(checkpoint_id, conflict.resource, conflict.path)
    if entry.kind == ENTRY_KIND_FILE and _has_markers(downstream, entry):
        return "marked"
    untouched = entry == downstream.entry(conflict.checkpoint_id, conflict.resource, conflict.path)
    return "unmarked" if untouched else "resolved"


def _has_markers(downstream: Downstream, entry: Entry) -> bool:
    window = b"\n"
    for piece in downstream.read(entry):
        window = window[-len(_MARKERS[0]) :] + piece
        if any(marker in window for marker in _MARKERS):
            return True
    return False
