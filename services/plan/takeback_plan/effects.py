"""Asks the checkpoint service what runs did, and whether they would do it again."""

from __future__ import annotations

from functools import partial
from itertools import islice

from takeback.type.v1.change_pb2 import ENTRY_KIND_SYMLINK, LAYOUT_FILES
from takeback_plan.domain.drift import Drift
from takeback_plan.domain.footprints import Footprint, literal_reads
from takeback_plan.domain.state import RunRecord
from takeback_plan.domain.wording import full_path
from takeback_plan.downstream import Downstream

# Up to this many paths, listing them all again costs less than asking how both sides have moved.
_FEW_PATHS = 100


def footprint_of(downstream: Downstream, record: RunRecord) -> Footprint:
    run, step = record.run, record.decision.step
    before, after = run.before_checkpoint_id, run.after_checkpoint_id
    writes = downstream.changes(before, after, hidden=True) if after else ()
    linked = any(
        downstream.entry(before, run.resource, path).kind == ENTRY_KIND_SYMLINK for path in literal_reads(step)
    )
    return Footprint(step, run.resource, record.notes.touched_paths, writes, linked)


class Replay:
    """Compares each step of a replay with its earlier run. What differs is carried along from step to step."""

    def __init__(self, downstream: Downstream) -> None:
        self._downstream = downstream
        self._last: tuple[str, str, Drift] | None = None

    def is_unaffected(self, record: RunRecord, present_checkpoint_id: str) -> bool:
        footprint, then = footprint_of(self._downstream, record), record.run.before_checkpoint_id
        if not footprint.reads_everything:
            return not footprint.affected_by(self._drift(then, present_checkpoint_id))
        since = self._downstream.changes(then, present_checkpoint_id, hidden=True)
        return not footprint.affected_by(Drift(islice((each for each in since if each.layout == LAYOUT_FILES), 1)))

    def _drift(self, then: str, now: str) -> Drift:
        changes = partial(self._downstream.changes, hidden=True)
        last, self._last = self._last, None  # A call that fails leaves the drift halfway.
        if last is None or len(last[2]) <= _FEW_PATHS:
            drift = Drift(changes(then, now))
        else:
            last_then, last_now, drift = last
            drift.follow(changes(last_then, then), changes(last_now, now))
        self._last = then, now, drift
        return drift


def wrote(downstream: Downstream, record: RunRecord, resource: str, path: bytes) -> bool:
    run = record.run
    if not record.stands or full_path(resource, path) in run.changed_paths:
        return record.stands
    return run.changed_path_count > len(run.changed_paths) and (
        downstream.entry(run.before_checkpoint_id, resource, path)
        != downstream.entry(run.after_checkpoint_id, resource, path)
    )
