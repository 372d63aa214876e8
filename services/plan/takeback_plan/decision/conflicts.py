"""Follows the conflicts that a rebase or a revert left in the workspace, until someone resolves them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from takeback.plan.v1.decision_pb2 import Run
from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, Entry
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.position import ConflictStatus, MergeConflict, Position
from takeback_plan.domain.records import RunRecord
from takeback_shared.contracts.conflict_markers import MARKER_LINE
from takeback_shared.paths import ancestors

# A file comes in pieces, and a marker line may lie across two.
_OVERLAP_BYTES = 1024


def conflicts_after_run(
    clients: ServiceClients, known: list[MergeConflict], record: RunRecord, new: Sequence[MergeConflict]
) -> list[MergeConflict]:
    """The known conflicts and the run's new ones, each with its status after that run."""
    run = record.run
    if not run.changed_path_count and not new:
        return known
    conflicts = {(each.resource, each.path): each for each in known}
    for conflict in new:
        conflicts[conflict.resource, conflict.path] = conflict.replace(checkpoint_id=run.after_checkpoint_id)
    if any(each.status == "marked" for each in known):
        for conflict in _markers_carried_elsewhere(clients, run):
            conflicts.setdefault((conflict.resource, conflict.path), conflict)
    return _with_status(clients, conflicts.values(), run.after_checkpoint_id)


def conflicts_in_apply(clients: ServiceClients, position: Position, *, include_ignored: bool) -> list[MergeConflict]:
    """The position's conflicts, less those in paths that an Apply leaves out."""
    conflicts = _with_status(clients, position.conflicts, position.checkpoint_id)
    if include_ignored or not any(each.ignored for each in conflicts):
        return conflicts
    written = clients.places(position.base.checkpoint_id, position.checkpoint_id, ignored=False)
    return [each for each in conflicts if not each.ignored or (each.resource, each.path) in written]


def conflicts_in_part(
    clients: ServiceClients, position: Position, checkpoint_id: str, written: Collection[tuple[str, bytes]]
) -> list[MergeConflict]:
    """Those in or above the paths that a partial Apply writes, as they stand in the state that it writes."""
    reached = {(resource, place) for resource, path in written for place in (path, *ancestors(path))}
    resources = {resource for resource, _ in written}
    conflicts = [
        each
        for each in position.conflicts
        if (each.resource, each.path) in reached or (each.lost_statements and each.resource in resources)
    ]
    return _with_status(clients, conflicts, checkpoint_id)


def _markers_carried_elsewhere(clients: ServiceClients, run: Run) -> Iterator[MergeConflict]:
    """The files in which this run has put markers, as by renaming or copying a file that has them."""
    for change in clients.changes(run.before_checkpoint_id, run.after_checkpoint_id):
        if _has_markers(clients, change.new_entry) and not _has_markers(clients, change.old_entry):
            yield MergeConflict(
                resource=change.resource,
                path=change.path,
                reason="has conflict markers from another file",
                checkpoint_id=run.after_checkpoint_id,
                ignored=change.ignored,
            )


def _with_status(
    clients: ServiceClients, conflicts: Iterable[MergeConflict], checkpoint_id: str
) -> list[MergeConflict]:
    return [each.replace(status=_status(clients, each, checkpoint_id)) for each in conflicts]


def _status(clients: ServiceClients, conflict: MergeConflict, checkpoint_id: str) -> ConflictStatus:
    if conflict.lost_statements:
        return conflict.status
    entry = clients.entry(checkpoint_id, conflict.resource, conflict.path)
    if _has_markers(clients, entry):
        return "marked"
    if entry == clients.entry(conflict.checkpoint_id, conflict.resource, conflict.path):
        return "unmarked"
    return "resolved"


def _has_markers(clients: ServiceClients, entry: Entry) -> bool:
    if entry.kind != ENTRY_KIND_FILE:
        return False
    window = b"\n"
    for piece in clients.read(entry):
        window = window[-_OVERLAP_BYTES:] + piece
        if MARKER_LINE.search(window):
            return True
    return False
