"""Ends a plan without applying it. A folder that was worked on in place gets its first state back."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import Plan
from takeback.sandbox.v1.transfer_pb2 import NotWritten
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.records import PlanRecord
from takeback_plan.domain.status import Command, PlanStatus, require, status_of
from takeback_plan.domain.transitions import apply_phases, cancelling, commands, events
from takeback_plan.history import runs
from takeback_plan.history.outside_changes import outside_change_warnings
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason


def accept(dispatcher: CommandDispatcher, clients: ServiceClients, call: Call, plan_id: str) -> Plan:
    before = dispatcher.store.read(plan_id)
    undone = _undo_apply_in_doubt(clients, before)

    def change(tx: PlanTransaction) -> Event | None:
        if undone is not None and tx.plan.epoch == before.epoch:
            commands.drop_intent(tx.plan)
            events.warn(tx.plan, undone.warnings)
            apply_phases.record(tx.plan, undone.phases)
        if require(tx.plan, Command.CANCEL) is PlanStatus.CANCELLED:
            return None
        runs.withdraw_open_run(tx)
        return cancelling.start(tx.plan)

    return dispatcher.wait(call, dispatcher.accept(call, plan_id, change))


def carry_out(lease: PlanLease, workspace: PlanWorkspace) -> None:
    """Only a plan that works in place needs this."""
    workspace.ensure_open()
    restored = workspace.restore_for_intent(lease.plan.executor.first_checkpoint_id)
    fault_point("plan.cancel.restored")
    restored.warnings.extend(
        outside_change_warnings(lease.clients, lease.plan, lease.line(), restored.saved_checkpoint_id)
    )
    with lease.transaction() as tx:
        cancelling.finish_in_place(tx.plan, restored)
    fault_point("plan.cancel.recorded")


def _undo_apply_in_doubt(clients: ServiceClients, plan: PlanRecord) -> NotWritten | None:
    """An Apply that is in doubt stands in the way of a cancel until the sandbox service says that it is undone."""
    if status_of(plan) is not PlanStatus.IN_DOUBT:
        return None
    refusal = f"Cannot cancel plan {short_id(plan.plan_id)}: the outcome of its Apply is not known yet."
    try:
        outcome = clients.settle_apply(plan.apply_id, plan.plan_id, plan.executor.replica)
    except TakebackError as unanswered:
        raise FailedPreconditionError(Reason.ILLEGAL_TRANSITION, f"{refusal} {unanswered}") from None
    if outcome.HasField("in_doubt"):
        raise FailedPreconditionError(Reason.ILLEGAL_TRANSITION, f"{refusal} {outcome.in_doubt.message}")
    if outcome.HasField("not_written"):
        return outcome.not_written
    return None
