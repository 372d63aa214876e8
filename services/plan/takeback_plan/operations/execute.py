"""Sets a plan going that has stopped: at a phase's gate, after a rollback, or on an error."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import ExecutePlanResponse
from takeback.plan.v1.profile_pb2 import GATE_EXECUTE, GATE_STRATEGIZE
from takeback_plan.domain.status import Command, PlanStatus, require
from takeback_plan.domain.transitions import commands, folder_question, gates, lifecycle, proposers
from takeback_plan.history import runs
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.store.transaction import PlanTransaction

_GATE_THAT_ASKS = {PlanStatus.AT_STRATEGIZE_GATE: GATE_STRATEGIZE, PlanStatus.AT_EXECUTE_GATE: GATE_EXECUTE}
_RESUMABLE = (
    *_GATE_THAT_ASKS,
    PlanStatus.ROLLED_BACK,
    PlanStatus.ERRORED,
    PlanStatus.WORKSPACE_NOT_READY,
    PlanStatus.IN_DOUBT,
)


def accept(dispatcher: CommandDispatcher, call: Call, plan_id: str) -> ExecutePlanResponse:
    accepted = dispatcher.accept(call, plan_id, _resume)
    return ExecutePlanResponse(plan=dispatcher.wait(call, accepted), nothing_to_do=not accepted.changed_the_plan)


def _resume(tx: PlanTransaction) -> Event | None:
    plan = tx.plan
    status = require(plan, Command.EXECUTE)
    if status is PlanStatus.FOLDER_CHANGED:
        return folder_question.answer_keep(plan)
    if status not in _RESUMABLE:
        return None
    if status in _GATE_THAT_ASKS:
        proposers.require_someone_else(plan, "pass the gate")
        gates.pass_gate(plan, _GATE_THAT_ASKS[status])
    if plan.executor.retry_head and not plan.executor.intent:
        runs.open_retry(tx, tx.run_log.run(plan.position.run_id))
    elif status is PlanStatus.ROLLED_BACK and plan.executor.inverse and not _has_done_any_work(tx):
        # No script holds a revert's one decision, so no actor would propose it again.
        commands.begin_revert(plan, plan.executor.inverse)
    return lifecycle.queue(plan, "Executing.")


def _has_done_any_work(tx: PlanTransaction) -> bool:
    return tx.run_log.run(tx.plan.position.run_id).started
