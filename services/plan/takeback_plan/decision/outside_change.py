"""Makes a decision of what a live plan's processes have changed while no step was running.

Looking pauses the processes, and they stay paused until a command runs or the worker lets them go on. So whatever
follows finds the workspace at the plan's position.
"""

from __future__ import annotations

from collections.abc import Sequence

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint, CreateWorkspaceSnapshotResponse
from takeback.checkpoint.v1.content_pb2 import ListChangesRequest
from takeback.plan.v1.decision_pb2 import (
    DECISION_TYPE_OUTSIDE_CHANGE,
    RUN_STATUS_FAILED,
    RUN_STATUS_REVERTED,
    RUN_STATUS_SUCCEEDED,
    Decision,
    Reasoning,
    RunStatus,
)
from takeback.plan.v1.plan_pb2 import Failure
from takeback_plan.decision.conflicts import conflicts_after_run
from takeback_plan.decision.finish import left_out_of_apply
from takeback_plan.decision.handover import PATHS_KEPT, BegunDecision
from takeback_plan.decision.rules import check_decision
from takeback_plan.domain.position import Merge
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.transitions import decisions, events
from takeback_plan.domain.wording import decision_label, join_first
from takeback_plan.history import runs
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import UNCAPTURABLE
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.runtime.workspace.processes import forget_ended_processes, notes_on_revert
from takeback_shared.errors import TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import short_id
from takeback_shared.paths import path_in_message
from takeback_shared.text import and_more

_NAME = "outside change"
_PATHS_NAMED = 5


def record_outside_change(
    lease: PlanLease, workspace: PlanWorkspace, *, name: str = "", next_decision_id: str = ""
) -> Checkpoint | None:
    """`name` is that of a wrapped program's call that has just ended.

    If no file has changed, it adds no decision, and may return the checkpoint before the one that is to come next.
    """
    if not lease.plan.may_change_between_steps:
        return None
    before_next = None
    workspace.ensure_open()
    record = runs.new_run_without_step(lease.plan, DECISION_TYPE_OUTSIDE_CHANGE, _NAME, created_by="processes")
    try:
        found = workspace.snapshot_if_changed(lease.plan.position.checkpoint_id, record.decision_id, next_decision_id)
    except TakebackError as error:
        if error.reason not in UNCAPTURABLE:
            raise
        _fail(record, error.reason, f"was restored, as it cannot be kept: {error}")
        _end(lease, workspace, record, RUN_STATUS_FAILED, name)
    else:
        if found.checkpoint.decision_id == record.decision_id:
            fault_point("plan.outside_change.taken")
            _end(lease, workspace, record, _check(lease, workspace, record, found), name)
        elif found.HasField("checkpoint"):
            before_next = found.checkpoint
    forget_ended_processes(lease, workspace)
    return before_next


def _check(
    lease: PlanLease, workspace: PlanWorkspace, record: RunRecord, found: CreateWorkspaceSnapshotResponse
) -> RunStatus.ValueType:
    run = record.run
    run.after_checkpoint_id = found.checkpoint.checkpoint_id
    # The checkpoint's own diff is from its parent, which may be one that a dead worker took and never recorded.
    request = ListChangesRequest(from_checkpoint_id=run.before_checkpoint_id, to_checkpoint_id=run.after_checkpoint_id)
    page = lease.call(lease.clients.content.ListChanges, request)
    after = CreateWorkspaceSnapshotResponse(
        checkpoint=found.checkpoint, changes=page.changes, next_page_token=page.next_page_token
    )
    paths, run.changed_path_count = lease.clients.changed_paths(run.before_checkpoint_id, run.after_checkpoint_id)
    run.changed_paths.extend(paths[:PATHS_KEPT])
    before = lease.clients.checkpoint(run.before_checkpoint_id)
    if broken := check_decision(lease, workspace, BegunDecision(record, before, kept=None), after):
        named = and_more([path_in_message(path) for path in paths[:_PATHS_NAMED]], run.changed_path_count)
        kept_in = short_id(run.after_checkpoint_id)
        message = f"was reverted: {broken.message}. That put back {named}. Checkpoint {kept_in} has what was written."
        _fail(record, broken.reason, message)
        return RUN_STATUS_REVERTED
    run.notices.extend(left_out_of_apply(lease, record, after))
    return RUN_STATUS_SUCCEEDED


def _fail(record: RunRecord, reason: str, message: str) -> None:
    record.run.error.CopyFrom(
        Failure(reason=reason, message=f"{events.OUTSIDE_CHANGE_WARNING} ({short_id(record.decision_id)}) {message}")
    )


def _end(lease: PlanLease, workspace: PlanWorkspace, record: RunRecord, status: RunStatus.ValueType, name: str) -> None:
    if status != RUN_STATUS_SUCCEEDED:
        workspace.discard_changes()
        record.run.error.message = " ".join([record.run.error.message, *notes_on_revert(lease, workspace, record.run)])
    fault_point("plan.outside_change.judged")
    running = [lease.run(run_id).decision for run_id in lease.plan.position.running]
    record.decision.reasoning.CopyFrom(_reasoning(running))
    if programs := [each.step.wrapping.name for each in running if each.step.HasField("wrapping")]:
        record.decision.name = name or f"changes by {' or '.join(dict.fromkeys(programs))}"
        # It is somebody's work, so a replay merges it in, where it drops what a server has written.
        run = record.run
        merge = Merge(from_checkpoint_id=run.before_checkpoint_id, to_checkpoint_id=run.after_checkpoint_id)
        record.run_state.decision = record.decision_state.replace(merge=merge)
    conflicts = conflicts_after_run(lease.clients, lease.plan.position.conflicts, record, ())
    with lease.transaction() as tx:
        runs.insert_ended_run(tx, record, status)
        if record.effect_stands:
            decisions.record_conflicts(tx.plan, conflicts)
        else:
            events.warn_of_outside_change(tx.plan, record.run.error.message)
    fault_point("plan.outside_change.recorded")


def _reasoning(running: Sequence[Decision]) -> Reasoning:
    steps = [decision_label(decision) for decision in running]
    return Reasoning(
        question="What changed while no step was running?",
        chosen_option="Record what the plan's processes wrote",
        rationale=f"These steps had left processes running: {join_first(steps)}." if steps else "",
    )
