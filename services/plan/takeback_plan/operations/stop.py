"""Ends one step, or what it has left running. The plan goes on as after any command that fails."""

from __future__ import annotations

from takeback.plan.v1.decision_pb2 import RUN_STATUS_RUNNING, RUN_STATUS_WAITING
from takeback.plan.v1.process_pb2 import StopDecisionRequest, StopDecisionResponse
from takeback.sandbox.v1.process_pb2 import StopProcessRequest
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.steps import tool_of
from takeback_plan.domain.transitions import decisions
from takeback_plan.domain.wording import decision_label
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.notifier import PlanNotifier
from takeback_plan.store.plans import PlanStore
from takeback_shared.errors import FailedPreconditionError, NotFoundError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason

_RETRY_SECONDS = 0.1


def accept(
    store: PlanStore, clients: ServiceClients, notifier: PlanNotifier, call: Call, request: StopDecisionRequest
) -> StopDecisionResponse:
    """Returns once the step has ended. One that is about to start is stopped as soon as it has."""
    decision = store.decision(request.decision_id)
    has_stopped = False
    with notifier.waiting(decision.plan_id, every_change=True) as woken:
        while True:
            with store.run_log() as run_log:
                record = run_log.decision(decision.decision_id)
            _check_stoppable(record)
            if not has_stopped and (record.run.status == RUN_STATUS_RUNNING or record.run.left_running):
                has_stopped = _stop(store, clients, record, call.by)
            if record.has_ended or (has_stopped and call.seconds_left() <= 0):
                return StopDecisionResponse(was_running=has_stopped)
            if call.seconds_left() <= 0:
                raise _not_running(record, "it has not started yet. Try again, or cancel its plan")
            woken.wait(_RETRY_SECONDS)
            woken.clear()


def _check_stoppable(record: RunRecord) -> None:
    if record.run.status == RUN_STATUS_WAITING:
        raise _not_running(record, f"it waits at a gate. Run `takeback plan reject {short_id(record.decision_id)}`")
    if not record.has_ended and record.decision.step.HasField("call"):
        program = short_id(record.decision.step.call.program_decision_id)
        raise _not_running(record, f"its program runs it. Interrupt it there, or run `takeback plan stop {program}`")
    if not record.has_ended and tool_of(record.decision.step) not in ("shell", "sql"):
        raise _not_running(record, "it is neither a command nor a statement. Wait for it, or cancel its plan")


def _stop(store: PlanStore, clients: ServiceClients, record: RunRecord, by: str) -> bool:
    plan = store.read(record.decision.plan_id)
    request = StopProcessRequest(workspace=plan.workspace, process_id=record.run.run_id)
    try:
        if not clients.processes(plan.executor.replica).StopProcess(request).was_running:
            return False
    except NotFoundError:
        return False
    with store.transaction(plan.plan_id) as tx:
        decisions.note_stopped(tx.plan, record, by)
    return True


def _not_running(record: RunRecord, problem: str) -> FailedPreconditionError:
    return FailedPreconditionError(Reason.NOT_RUNNING, f"Cannot stop {decision_label(record.decision)}: {problem}.")
