"""Commands that a worker carries out later: each one's intent is stored, and then replaced by its result."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import Message

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.history_pb2 import EVENT_TYPE_CORRECTED, Event
from takeback.plan.v1.plan_pb2 import Failure
from takeback_plan.domain import applied_parts
from takeback_plan.domain.intents import Correct, Fork, Intent, Revert, Rollback
from takeback_plan.domain.position import Merge, Position
from takeback_plan.domain.records import CommandResult, PlanDraft, PlanRecord, RunRecord
from takeback_plan.domain.transitions import events, gates, head, lifecycle
from takeback_plan.domain.wording import decision_label
from takeback_shared.errors import TakebackError


def start_intent(plan: PlanDraft, intent: Intent, message: str, **event_fields: Any) -> Event:
    """Starts an intent that leaves the plan as it was if it fails."""
    status = lifecycle.saved_status(plan)
    event = lifecycle.queue(plan, message, **event_fields)
    plan.executor.intent = intent.replace(number=event.number, by=plan.by, status_on_failure=status)
    return event


def note_looked_outside(plan: PlanDraft) -> None:
    assert plan.executor.intent is not None
    plan.executor.intent = plan.executor.intent.replace(has_looked_outside=True)


def finish_intent(plan: PlanDraft, result: Message | TakebackError) -> Intent:
    """Ends the intent, and keeps its result for whoever waits."""
    intent = drop_intent(plan)
    keep_result(plan, intent.number, result)
    return intent


def drop_intent(plan: PlanDraft) -> Intent:
    """Ends an intent whose caller learns how it went from the plan itself."""
    intent = plan.executor.intent
    assert intent is not None
    plan.executor.intent = None
    return intent


def keep_result(plan: PlanDraft, event_number: int, result: Message | TakebackError) -> None:
    if isinstance(result, TakebackError):
        failure = Failure(reason=result.reason, message=result.message, metadata=result.metadata)
        plan.results.append(CommandResult(event_number, result.code.name, failure.SerializeToString()))
    else:
        plan.results.append(CommandResult(event_number, "", result.SerializeToString()))


def finish_without_change(plan: PlanDraft, result: Message | TakebackError, message: str) -> None:
    """Ends the intent, and has the plan stand as it did before."""
    _return_to_status_before(plan, finish_intent(plan, result), message)


def fail_intent(plan: PlanDraft, error: TakebackError) -> None:
    if isinstance(plan.executor.intent, Rollback | Correct):
        plan.executor.dirty = True
    finish_without_change(plan, error, error.message)


def finish_prepare(plan: PlanDraft) -> None:
    _return_to_status_before(plan, drop_intent(plan), "The workspace is ready.")


def hand_over_to_run(plan: PlanDraft, result: Message) -> None:
    """Ends the intent of an undo or a rebase. The run that it has opened does the rest, as a person's step would."""
    intent = finish_intent(plan, result)
    plan.public.phase = plan_pb2.PHASE_EXECUTE
    plan.executor.status_before_step = intent.status_on_failure


def begin_undo(plan: PlanDraft, target: RunRecord, by: str) -> None:
    plan.public.attempt += 1
    message = f"Undoing {decision_label(target.decision)}."
    events.emit(plan, EVENT_TYPE_CORRECTED, message, actor=by, decision_id=target.decision_id)


def begin_fork(plan: PlanDraft, source: PlanRecord, position: Position, decision_count: int) -> None:
    """Starts a new plan at a position that it has inherited. Its workspace is made by restoring that."""
    if applied_parts.holds_every_part(source, position.base):
        plan.executor.applied_parts = source.executor.applied_parts
    head.set_position(plan, position)
    plan.public.decision_count = decision_count
    plan.executor.first_checkpoint_id = source.executor.first_checkpoint_id
    plan.executor.gates_passed = list(source.executor.gates_passed)
    plan.executor.inverse = source.executor.inverse
    plan.executor.lineage_id = source.executor.lineage_id
    plan.executor.dirty = True
    plan.executor.intent = Fork()
    gates.align_phase(plan)


def begin_revert(plan: PlanDraft, inverse: Merge) -> None:
    plan.executor.inverse = inverse
    plan.executor.intent = Revert(merge=inverse, by=plan.by)


def _return_to_status_before(plan: PlanDraft, intent: Intent, message: str) -> None:
    assert intent.status_on_failure is not None
    lifecycle.return_to(plan, intent.status_on_failure, message)
