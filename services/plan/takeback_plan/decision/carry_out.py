"""A decision from start to end: `begin`, then its action, then `finish`."""

from __future__ import annotations

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_OUTSIDE_CHANGE, DECISION_TYPE_UNDO
from takeback_plan.decision.begin import begin
from takeback_plan.decision.finish import finish
from takeback_plan.decision.handover import ActionResult, BegunDecision
from takeback_plan.decision.merges import merge_in, merge_out
from takeback_plan.decision.reuse import ReuseCheck, keep_effect
from takeback_plan.decision.run_tool import run_tool
from takeback_plan.domain.position import Merge
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_shared.faults import fault_point


def carry_out(lease: PlanLease, workspace: PlanWorkspace, reuse: ReuseCheck) -> None:
    """Takes the plan's open run as far as it can go."""
    record = lease.run(lease.plan.executor.open_run_id)
    with lease.telemetry.span(
        "decision",
        plan_id=lease.plan_id,
        decision_id=record.decision_id,
        run_id=record.run.run_id,
        tool=record.decision.step.WhichOneof("tool") or "none",
    ):
        begun = begin(lease, workspace, record, reuse)
        if begun is None:
            return
        result = _act(lease, workspace, begun)
        fault_point("plan.decision.acted")
        finish(lease, workspace, begun, result)


def _act(lease: PlanLease, workspace: PlanWorkspace, begun: BegunDecision) -> ActionResult:
    record = begun.record
    if begun.kept:
        return keep_effect(lease, workspace, record, begun.kept)
    if record.decision.type == DECISION_TYPE_UNDO:
        return merge_out(lease, workspace, record)
    if record.decision_state.merge:
        return merge_in(lease, workspace, record.decision_state.merge)
    if record.decision.type == DECISION_TYPE_OUTSIDE_CHANGE:  # Only a rebase of a rehearsal replays one of these.
        earlier = lease.run(record.run_state.replayed_run_id).run
        written = Merge(from_checkpoint_id=earlier.before_checkpoint_id, to_checkpoint_id=earlier.after_checkpoint_id)
        return merge_in(lease, workspace, written)
    return run_tool(lease, workspace, record)
