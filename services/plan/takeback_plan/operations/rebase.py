"""Brings in what people have changed in the resources since the plan's base, by a new decision that merges it."""

from __future__ import annotations

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_REBASE
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.revision_pb2 import Correction, RebasePlanResponse
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.applied_parts import last_apply_id
from takeback_plan.domain.intents import Rebase
from takeback_plan.domain.position import Merge
from takeback_plan.domain.state import DecisionState
from takeback_plan.domain.status import Command, require
from takeback_plan.domain.transitions import commands, head
from takeback_plan.history import runs
from takeback_plan.operations import rebase_rehearsal, replay
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason


def accept(dispatcher: CommandDispatcher, clients: ServiceClients, call: Call, plan_id: str) -> RebasePlanResponse:
    def change(tx: PlanTransaction) -> Event:
        require(tx.plan, Command.REBASE)
        if tx.plan.in_place:
            raise FailedPreconditionError(
                Reason.NOT_REBASABLE,
                "This plan works in place, so it has other people's changes already. Apply it as it is.",
            )
        if tx.plan.executor.has_rehearsal:
            rebase_rehearsal.check(tx.plan)
        return commands.start_intent(tx.plan, Rebase(), "Rebasing.")

    accepted = dispatcher.accept(call, plan_id, change)
    correction, plan = dispatcher.wait_for_merge(call, accepted)
    if not correction.saved_checkpoint_id:
        return RebasePlanResponse(plan=plan)
    replay.report(dispatcher.store, accepted, correction)
    replay.report_net_change(clients, plan, correction)
    return RebasePlanResponse(plan=plan, correction=correction)


def carry_out(lease: PlanLease, workspace: PlanWorkspace, intent: Rebase) -> None:
    """Captures the new base, and opens the run that merges it in."""
    if lease.plan.executor.has_rehearsal:
        rebase_rehearsal.carry_out(lease, workspace, intent)
        return
    workspace.ensure_open()
    lease.report("Reading the resources' present state.")
    with workspace.scratch() as scratch:
        base = scratch.snapshot_as_base().replace(last_apply_id=last_apply_id(lease.plan))
        fault_point("plan.rebase.base_taken")
    with lease.transaction() as tx:
        # Rolling back to the new base starts the plan's work over on it.
        first = tx.run_log.restore_point(lease.plan_id, tx.plan.executor.first_checkpoint_id).position
        head.add_restore_point(tx.plan, first.replace(checkpoint_id=base.checkpoint_id, base=base))
        decision = runs.new_decision(tx.plan, DECISION_TYPE_REBASE, "rebase", created_by=intent.by)
        runs.open_first_run(tx, decision, DecisionState(merge=Merge(new_base=base)))
        commands.hand_over_to_run(tx.plan, Correction(new_decision_id=decision.decision_id))
    fault_point("plan.rebase.recorded")
