"""Warns of what people changed in a real folder while a plan worked there in place, when that is taken back too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_shared.ids import short_id
from takeback_shared.paths import full_path, paths_in_message

_MAX_PATHS = 20
_MAX_CHECKPOINTS = 10


def outside_change_warnings(
    clients: ServiceClients, plan: PlanRecord, line: Sequence[RunRecord], end: str
) -> list[str]:
    """Names each file that changed between the plan's runs, or after them up to `end`, and a checkpoint that has it.

    An edit that was made while a step ran cannot be told from that step's own.
    """
    # A later step may have overwritten an edit, so it is the checkpoint just after the edit that counts.
    checkpoint_by_path = {}
    for before, after in _gaps(plan, line, end):
        for path in _files_changed(clients, plan, before, after):
            checkpoint_by_path[path] = after
    paths_by_checkpoint = defaultdict(list)
    for path, checkpoint_id in sorted(checkpoint_by_path.items()):
        paths_by_checkpoint[checkpoint_id].append(path)
    warnings = [
        f"Changes that no step made are taken back too: {paths_in_message(paths, _MAX_PATHS)}. "
        f"To get them, run `takeback checkpoint export {short_id(checkpoint_id)} FOLDER`."
        for checkpoint_id, paths in paths_by_checkpoint.items()
    ]
    if len(warnings) > _MAX_CHECKPOINTS:
        more = f"More such changes are in other checkpoints: see `takeback checkpoint list {short_id(plan.plan_id)}`."
        return [*warnings[:_MAX_CHECKPOINTS], more]
    return warnings


def _gaps(plan: PlanRecord, line: Sequence[RunRecord], end: str) -> Iterator[tuple[str, str]]:
    """The pairs of checkpoints between which no run of the plan was at work."""
    last = plan.position.base.checkpoint_id
    for record in line:
        if record.effect_stands and record.run.after_checkpoint_id:
            yield last, record.run.before_checkpoint_id
            last = record.run.after_checkpoint_id
    yield last, end


def _files_changed(clients: ServiceClients, plan: PlanRecord, before: str, after: str) -> Iterator[bytes]:
    for change in clients.changes(before, after):
        kinds = {change.old_entry.kind, change.new_entry.kind}
        if change.resource in plan.in_place and kinds & {ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK}:
            yield full_path(change.resource, change.path)
