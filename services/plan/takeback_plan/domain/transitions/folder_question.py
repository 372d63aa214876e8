"""The question to a person whether to keep a real folder that is not as recorded, and their answer."""

from __future__ import annotations

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import Plan, WaitingFor
from takeback_plan.domain.intents import Apply, Cancel, Prepare
from takeback_plan.domain.records import PlanDraft, PlanRecord
from takeback_plan.domain.state import FolderQuestion
from takeback_plan.domain.transitions import commands, decisions, gates, head, lifecycle
from takeback_shared.errors import TakebackError
from takeback_shared.ids import short_id


def with_choices(plan: PlanRecord, cause: str) -> str:
    plan_id = short_id(plan.plan_id)
    recorded = short_id(plan.position.checkpoint_id)
    return (
        f"{cause} Keep the folder as it is and go on with `takeback plan execute {plan_id}`, or restore it with "
        f"`takeback plan rollback {plan_id} {recorded}` or `takeback plan cancel {plan_id}`."
    )


def has_added_step_in_hand(plan: PlanRecord) -> bool:
    """Whether the open run is one that a person added and waits for. An actor's own run goes on with the plan."""
    state = plan.executor
    return not state.intent and bool(state.open_run_id) and state.status_before_step is not None


def ask(plan: PlanDraft, error: TakebackError, found_checkpoint_id: str) -> None:
    """Has the plan wait, with the error's message. A command in hand ends with that error."""
    _wait(plan, error.message, found_checkpoint_id, _set_aside_intent(plan, error))


def ask_after_added_step(plan: PlanDraft, message: str, found_checkpoint_id: str) -> None:
    """The same, once the run of a person's step has been ended."""
    status = plan.executor.status_before_step
    decisions.forget_added_step(plan)
    _wait(plan, message, found_checkpoint_id, status)


def answer_keep(plan: PlanDraft) -> Event:
    """The folder as it is now becomes the plan's state."""
    question = plan.executor.question
    assert question is not None
    question.keep = True
    event = lifecycle.queue(plan, f"{plan.by} keeps the folder as it is.")
    if question.status is not None:
        plan.executor.intent = Prepare(number=event.number, by=plan.by, status_on_failure=question.status)
    return event


def close(plan: PlanDraft) -> None:
    """The folder is as recorded."""
    plan.executor.dirty = False
    plan.executor.question = None


def _wait(plan: PlanDraft, message: str, found_checkpoint_id: str, status: bytes | None) -> None:
    if found_checkpoint_id:
        head.record_saved_state(plan, found_checkpoint_id)
    plan.executor.dirty = True
    plan.executor.question = FolderQuestion(found_checkpoint_id=found_checkpoint_id, status=status)
    lifecycle.wait(plan, plan_pb2.WAIT_REASON_FOLDER_CHANGED, message)
    plan.public.waiting_for.message = message


def _set_aside_intent(plan: PlanDraft, error: TakebackError) -> bytes | None:
    """Returns the status to return to if the folder is kept, or None if the work in hand then goes on."""
    intent = plan.executor.intent
    if isinstance(intent, Cancel):
        commands.drop_intent(plan)
        gates.align_phase(plan)
        return _status_after_cancel(plan)
    if intent and intent.status_on_failure is not None:
        commands.finish_intent(plan, error)
        plan.public.phase = Plan.FromString(intent.status_on_failure).phase
        if plan.executor.question:
            return plan.executor.question.status
        return intent.status_on_failure
    if isinstance(intent, Apply):
        plan.executor.intent = intent.replace(merged_checks=0)  # What is kept has not been checked.
    return None


def _status_after_cancel(plan: PlanRecord) -> bytes:
    """A plan that someone began to cancel must not set off on its own again."""
    is_external = plan.public.actor == ACTOR_TYPE_EXTERNAL
    waiting_for = WaitingFor(reason=plan_pb2.WAIT_REASON_INPUT if is_external else plan_pb2.WAIT_REASON_ROLLED_BACK)
    return Plan(phase=plan.public.phase, state=plan_pb2.PLAN_STATE_WAITING, waiting_for=waiting_for).SerializeToString()
