"""After a correction, keeps a later step's effect instead of running it again, if it would only do the same."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from takeback.sandbox.v1.resource_pb2 import Resource
from takeback.type.v1.change_pb2 import LAYOUT_FILES, Change
from takeback.type.v1.environment_pb2 import ENVIRONMENT_KIND_HOST
from takeback_plan.clients import ServiceClients
from takeback_plan.decision.earlier_runs import EarlierRun
from takeback_plan.decision.handover import ActionResult
from takeback_plan.decision.merges import merge_in, not_merged
from takeback_plan.domain.drift import Drift
from takeback_plan.domain.footprints import Footprint
from takeback_plan.domain.position import Merge, Position
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_plan.domain.steps import tool_of
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import WorkspaceClient

# Up to this many paths, listing them all again costs less than asking how both sides have moved.
_FEW_PATHS = 100
_FILE_WRITING_TOOLS = ("write_file", "edit_file", "delete_file")


class _Comparison(NamedTuple):
    then: str
    now: str
    drift: Drift


class ReuseCheck:
    """Compares the state that each step ran on with the present one. What differs is carried from step to step."""

    def __init__(self, clients: ServiceClients, shares_state: bool) -> None:
        self._clients = clients
        self._shares_state = shares_state
        self._last: _Comparison | None = None

    def can_keep(self, earlier: RunRecord, present_checkpoint_id: str) -> bool:
        """Whether nothing that the earlier run read or wrote has changed since."""
        return any(self.unaffected([EarlierRun(earlier)], present_checkpoint_id))

    def unaffected(self, runs: Iterable[EarlierRun], present_checkpoint_id: str) -> Iterator[EarlierRun]:
        """The first of these runs, up to one that may not do the same again. Each must start where the last one ended.

        To keep such a run changes both states alike, so they differ in the same paths afterwards.
        """
        drift = None
        for earlier in runs:
            if self._shares_state and may_use_shared_state(earlier.record):
                return
            footprint = earlier.footprint(self._clients)
            if drift is None:
                drift = self._drift_for(footprint, earlier.record.run.before_checkpoint_id, present_checkpoint_id)
            if footprint.affected_by(drift):
                return
            yield earlier

    def _drift_for(self, footprint: Footprint, then: str, now: str) -> Drift:
        if footprint.reads_everything:
            # Any one change settles it.
            files = (each for each in self._changes(then, now) if each.layout == LAYOUT_FILES)
            return Drift(islice(files, 1))
        return self._drift(then, now)

    def _drift(self, then: str, now: str) -> Drift:
        last = self._last
        self._last = None  # A call that fails leaves the drift halfway.
        if last is None or len(last.drift) <= _FEW_PATHS:
            drift = Drift(self._changes(then, now))
        else:
            drift = last.drift
            drift.follow(self._changes(last.then, then), self._changes(last.now, now))
        self._last = _Comparison(then, now, drift)
        return drift

    def _changes(self, before: str, after: str) -> Iterator[Change]:
        return self._clients.changes(before, after, hidden=True)


def steps_share_state(plan: PlanRecord, resources: Iterable[Resource]) -> bool:
    """Whether a plan's commands share anything besides the files in its sandboxes."""
    if plan.public.live or plan.executor.has_rehearsal:
        return True
    return any(resource.environment.kind == ENVIRONMENT_KIND_HOST for resource in resources)


def may_use_shared_state(record: RunRecord) -> bool:
    """A command may have used the home, `/tmp` or a rehearsal, or started or called a process. No diff shows that."""
    return record.decision.step.HasField("shell")


def must_be_merged(earlier: RunRecord, position: Position) -> bool:
    """Whether it cannot run again, or would then write over what other people have changed in its file."""
    writes_a_file = tool_of(earlier.decision.step) in _FILE_WRITING_TOOLS
    return earlier.run.had_input or (writes_a_file and earlier.ran_on_another_copy(position))


def copy_result(record: RunRecord, kept: RunRecord) -> None:
    """Gives a run the earlier one's exit code and output."""
    run = record.run
    earlier = kept.run
    run.exit_code = earlier.exit_code
    run.had_input = earlier.had_input
    run.resource = earlier.resource
    run.reached_path = earlier.reached_path
    run.output_size = earlier.output_size
    run.printed_size = earlier.printed_size
    run.output_truncated = earlier.output_truncated
    run.notices.extend(earlier.notices)
    run.hosts.extend(earlier.hosts)
    run.joined_calls.extend(earlier.joined_calls)
    run.end_unreported = earlier.end_unreported
    record.output_id = kept.output_id
    record.run_state.touched_paths = kept.run_state.touched_paths


def keep_effect(lease: PlanLease, workspace: WorkspaceClient, record: RunRecord, kept: RunRecord) -> ActionResult:
    """Gives a run the earlier one's result, and merges in what that one changed."""
    copy_result(record, kept)
    earlier = kept.run
    if not earlier.after_checkpoint_id:
        return ActionResult()
    merged = workspace.merge(earlier.before_checkpoint_id, earlier.after_checkpoint_id, hidden=True)
    if merged.conflicts and must_be_merged(kept, lease.plan.position):  # Its work must not be dropped.
        typed = Merge(from_checkpoint_id=earlier.before_checkpoint_id, to_checkpoint_id=earlier.after_checkpoint_id)
        return merge_in(lease, workspace, typed)
    if merged.conflicts:
        return not_merged(merged.conflicts)
    return ActionResult()
