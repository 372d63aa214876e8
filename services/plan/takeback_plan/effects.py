"""Asks the checkpoint service what runs did, and whether they would do it again."""

from __future__ import annotations

from takeback.type.v1.change_pb2 import ENTRY_KIND_SYMLINK
from takeback_plan.domain.footprints import Footprint, literal_reads
from takeback_plan.domain.state import RunRecord
from takeback_plan.domain.wording import full_path
from takeback_plan.downstream import Downstream


def footprint_of(downstream: Downstream, record: RunRecord) -> Footprint:
    run, step = record.run, record.decision.step
    before, after = run.before_checkpoint_id, run.after_checkpoint_id
    writes = list(downstream.changes(before, after, hidden=True)) if after else []
    linked = any(
        downstream.entry(before, run.resource, path).kind == ENTRY_KIND_SYMLINK for path in literal_reads(step)
    )
    return Footprint(step, run.resource, record.notes.touched_paths, writes, linked)


def is_unaffected(downstream: Downstream, record: RunRecord, present_checkpoint_id: str) -> bool:
    since = downstream.changes(record.run.before_checkpoint_id, present_checkpoint_id, hidden=True)
    return not footprint_of(downstream, record).affected_by(since)


def wrote(downstream: Downstream, record: RunRecord, resource: str, path: bytes) -> bool:
    run = record.run
    if not record.stands or full_path(resource, path) in run.changed_paths:
        return record.stands
    return run.changed_path_count > len(run.changed_paths) and (
        downstream.entry(run.before_checkpoint_id, resource, path)
        != downstream.entry(run.after_checkpoint_id, resource, path)
    )
