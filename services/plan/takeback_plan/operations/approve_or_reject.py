"""A person's answer to a step that waits at a gate."""

from __future__ import annotations

from collections.abc import Callable

from takeback.plan.v1.decision_pb2 import (
    RUN_STATUS_PENDING,
    RUN_STATUS_REJECTED,
    ApproveDecisionRequest,
    ApproveDecisionResponse,
    Decision,
    RejectDecisionRequest,
    RejectDecisionResponse,
)
from takeback.plan.v1.history_pb2 import EVENT_TYPE_APPROVED, EVENT_TYPE_REJECTED, Event, EventType
from takeback.plan.v1.plan_pb2 import Failure, Plan
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.transitions import decisions, lifecycle, proposers
from takeback_plan.domain.wording import decision_label
from takeback_plan.history import runs
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line

_MAX_COMMENT_CHARACTERS = 1000


def approve(dispatcher: CommandDispatcher, call: Call, request: ApproveDecisionRequest) -> ApproveDecisionResponse:
    def let_run(tx: PlanTransaction, record: RunRecord) -> Event:
        proposers.require_someone_else(tx.plan, "approve the step")
        record.run.status = RUN_STATUS_PENDING
        tx.run_log.update(record)
        return _queue(tx, record, EVENT_TYPE_APPROVED, "approved", request.comment)

    decision, plan = _answer(dispatcher, call, request.decision_id, let_run)
    return ApproveDecisionResponse(decision=decision, plan=plan)


def reject(dispatcher: CommandDispatcher, call: Call, request: RejectDecisionRequest) -> RejectDecisionResponse:
    def end_run(tx: PlanTransaction, record: RunRecord) -> Event:
        event = _queue(tx, record, EVENT_TYPE_REJECTED, "rejected", request.comment)
        record.run.error.CopyFrom(Failure(reason=Reason.STEP_REJECTED, message=event.message))
        runs.end_run(tx, record, RUN_STATUS_REJECTED)
        decisions.settle_after_run(tx.plan, record)
        return event

    decision, plan = _answer(dispatcher, call, request.decision_id, end_run)
    return RejectDecisionResponse(decision=decision, plan=plan)


def _answer(
    dispatcher: CommandDispatcher, call: Call, decision_id: str, answer: Callable[[PlanTransaction, RunRecord], Event]
) -> tuple[Decision, Plan]:
    decision = dispatcher.store.decision(decision_id)

    def change(tx: PlanTransaction) -> Event:
        if tx.plan.public.waiting_for.decision_id != decision.decision_id:
            raise FailedPreconditionError(
                Reason.NOT_WAITING,
                f"{decision_label(decision)} needs no answer. See `takeback plan status {short_id(decision.plan_id)}`.",
            )
        record = tx.run_log.run(tx.plan.executor.open_run_id)
        record.run.answered_by = call.by
        return answer(tx, record)

    return dispatcher.wait_for_decision(call, dispatcher.accept(call, decision.plan_id, change))


def _queue(tx: PlanTransaction, record: RunRecord, kind: EventType.ValueType, verb: str, comment: str) -> Event:
    message = f"Step {decision_label(record.decision)} was {verb} by {tx.plan.by}"
    if comment:
        message += f": {one_line(comment, _MAX_COMMENT_CHARACTERS).removesuffix('.')}"
    return lifecycle.queue(tx.plan, f"{message}.", kind, decision_id=record.decision_id, gate=record.run.gate)
