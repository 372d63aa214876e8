"""Finds what people changed in a real folder while a plan worked there in place, before that is taken back too."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_shared.paths import full_path


def outside_changes(clients: ServiceClients, plan: PlanRecord, line: Sequence[RunRecord], end: str) -> list[bytes]:
    """The files that changed between the plan's runs, up to the checkpoint `end`, and differ there from the base.

    An edit that was made while a step ran cannot be told from that step's own.
    """
    changed: set[bytes] = set()
    last = plan.position.base.checkpoint_id
    for record in line:
        if record.effect_stands and record.run.after_checkpoint_id:
            changed |= _files_changed(clients, plan, last, record.run.before_checkpoint_id)
            last = record.run.after_checkpoint_id
    changed |= _files_changed(clients, plan, last, end)
    if not changed:
        return []
    return sorted(changed & _files_changed(clients, plan, plan.position.base.checkpoint_id, end))


def _files_changed(clients: ServiceClients, plan: PlanRecord, before: str, after: str) -> set[bytes]:
    return {
        full_path(change.resource, change.path)
        for change in clients.changes(before, after)
        if change.resource in plan.in_place
        and {change.old_entry.kind, change.new_entry.kind} & {ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK}
    }
