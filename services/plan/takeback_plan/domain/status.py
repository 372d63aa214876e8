"""Which commands a plan's state allows, and what to do instead where it does not."""

from __future__ import annotations

from enum import Enum, auto

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback_plan.domain.intents import Apply
from takeback_plan.domain.records import PlanRecord
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason


class PlanStatus(Enum):
    """A plan's phase and state, as far as commands tell them apart."""

    RUNNING = auto()
    WRITING = auto()
    """Apply may be changing the real resources."""
    AT_STRATEGIZE_GATE = auto()
    AT_EXECUTE_GATE = auto()
    AWAITING_APPROVAL = auto()
    """One step waits at a gate."""
    AWAITING_STEP = auto()
    """Its steps come from outside."""
    ROLLED_BACK = auto()
    FOLDER_CHANGED = auto()
    """It works in place, and a person has to say whether the folder is kept as it was found."""
    ERRORED = auto()
    WORKSPACE_NOT_READY = auto()
    """It is errored before it has a workspace, or in the middle of an operation that has to be finished."""
    IN_DOUBT = auto()
    """It is errored, and part of its Apply may be written."""
    COMPLETE = auto()
    CONSTRAINED = auto()
    """Its Apply was refused, by a rule or a conflict, and wrote nothing but the phases that it had committed."""
    APPLIED = auto()
    CANCELLED = auto()


class Command(Enum):
    EXECUTE = "execute"
    STEP = "add a step to"
    CHECKPOINT = "take a checkpoint of"
    ROLLBACK = "roll back"
    CORRECT = "correct a decision of"
    UNDO = "undo a decision of"
    REBASE = "rebase"
    BISECT = "bisect"
    APPLY = "apply"
    REVERT = "revert"
    CANCEL = "cancel"


class NotNowError(FailedPreconditionError):
    """A command was refused because the plan is running, which may pass by itself."""


_REVIEWABLE = {PlanStatus.AWAITING_STEP, PlanStatus.COMPLETE, PlanStatus.CONSTRAINED}
_AT_REST = {*_REVIEWABLE, PlanStatus.ROLLED_BACK, PlanStatus.ERRORED}
_ALLOWED = {
    Command.EXECUTE: set(PlanStatus) - {PlanStatus.CANCELLED},
    Command.STEP: _REVIEWABLE,
    Command.CHECKPOINT: {*_AT_REST, PlanStatus.AWAITING_APPROVAL},
    Command.ROLLBACK: {*_AT_REST, PlanStatus.AWAITING_APPROVAL, PlanStatus.FOLDER_CHANGED},
    Command.CORRECT: {*_AT_REST, PlanStatus.AWAITING_APPROVAL, PlanStatus.AT_EXECUTE_GATE},
    Command.UNDO: _AT_REST,
    Command.REBASE: _AT_REST,
    Command.BISECT: {*_AT_REST, PlanStatus.AWAITING_APPROVAL},
    Command.APPLY: {*_REVIEWABLE, PlanStatus.WRITING, PlanStatus.IN_DOUBT, PlanStatus.APPLIED},
    Command.REVERT: {PlanStatus.APPLIED},
    Command.CANCEL: set(PlanStatus) - {PlanStatus.WRITING, PlanStatus.IN_DOUBT, PlanStatus.APPLIED},
}
_INSTEAD = {
    PlanStatus.RUNNING: "it is running. Wait for it with `takeback plan watch {plan}`",
    PlanStatus.WRITING: "Apply is writing. Wait for it with `takeback plan watch {plan}`",
    PlanStatus.AT_STRATEGIZE_GATE: "it has not started. Run `takeback plan execute {plan}`",
    PlanStatus.AT_EXECUTE_GATE: "it has not started. Run `takeback plan execute {plan}`",
    PlanStatus.AWAITING_APPROVAL: "a step waits for an answer. Run `takeback plan approve {decision}` or `reject`",
    PlanStatus.AWAITING_STEP: "it is not applied. Take work back with `takeback plan rollback` or `undo`",
    PlanStatus.ROLLED_BACK: "it was rolled back and has work left. Run `takeback plan execute {plan}`",
    PlanStatus.FOLDER_CHANGED: "it waits to be told what to do with its folder. See `takeback plan status {plan}`",
    PlanStatus.ERRORED: "it stopped on an error. Retry with `takeback plan execute {plan}`, or use `correct`",
    PlanStatus.WORKSPACE_NOT_READY: "its workspace is not ready. Retry with `takeback plan execute {plan}`",
    PlanStatus.IN_DOUBT: "the outcome of its Apply is not known yet. Run `takeback plan execute {plan}`",
    PlanStatus.COMPLETE: "it is not applied. Take work back with `takeback plan rollback` or `undo`",
    PlanStatus.CONSTRAINED: "it is not applied. Take work back with `takeback plan rollback` or `undo`",
    PlanStatus.APPLIED: "it is applied. Take it back with `takeback plan revert {plan}`",
    PlanStatus.CANCELLED: "it is cancelled. Go on from one of its checkpoints with `takeback plan fork {plan}`",
}
_BY_WAIT_REASON = {
    plan_pb2.WAIT_REASON_GATE: PlanStatus.AT_STRATEGIZE_GATE,
    plan_pb2.WAIT_REASON_APPROVAL: PlanStatus.AWAITING_APPROVAL,
    plan_pb2.WAIT_REASON_OUTCOME_UNKNOWN: PlanStatus.AWAITING_APPROVAL,
    plan_pb2.WAIT_REASON_INPUT: PlanStatus.AWAITING_STEP,
    plan_pb2.WAIT_REASON_ROLLED_BACK: PlanStatus.ROLLED_BACK,
    plan_pb2.WAIT_REASON_FOLDER_CHANGED: PlanStatus.FOLDER_CHANGED,
}
_BY_STATE = {
    plan_pb2.PLAN_STATE_CONSTRAINED: PlanStatus.CONSTRAINED,
    plan_pb2.PLAN_STATE_APPLIED: PlanStatus.APPLIED,
    plan_pb2.PLAN_STATE_CANCELLED: PlanStatus.CANCELLED,
}


def status_of(plan: PlanRecord) -> PlanStatus:
    public = plan.public
    writing = bool(plan.apply_id)
    if plan.busy:
        return PlanStatus.WRITING if writing else PlanStatus.RUNNING
    if public.state == plan_pb2.PLAN_STATE_WAITING:
        return _BY_WAIT_REASON[public.waiting_for.reason]
    if public.state == plan_pb2.PLAN_STATE_COMPLETE:
        return PlanStatus.AT_EXECUTE_GATE if public.phase == plan_pb2.PHASE_STRATEGIZE else PlanStatus.COMPLETE
    if public.state != plan_pb2.PLAN_STATE_ERRORED:
        return _BY_STATE[public.state]
    if writing:
        return PlanStatus.IN_DOUBT
    return (
        PlanStatus.WORKSPACE_NOT_READY if plan.executor.intent or not public.base_checkpoint_id else PlanStatus.ERRORED
    )


def allows(plan: PlanRecord, command: Command) -> bool:
    return status_of(plan) in _ALLOWED[command]


def require(plan: PlanRecord, command: Command) -> PlanStatus:
    """Returns the plan's status if it allows the command."""
    status = status_of(plan)
    is_external = plan.public.actor == ACTOR_TYPE_EXTERNAL
    steps_past_error = command is Command.STEP and status is PlanStatus.ERRORED and is_external
    joins_apply = command is Command.APPLY and plan.busy and isinstance(plan.executor.intent, Apply)
    reverts_parts = command is Command.REVERT and bool(plan.public.partial_receipts) and not plan.apply_id
    if status in _ALLOWED[command] or steps_past_error or joins_apply or reverts_parts:
        return status
    plan_id = short_id(plan.plan_id)
    instead = _INSTEAD[status].format(plan=plan_id, decision=short_id(plan.public.waiting_for.decision_id))
    kind = NotNowError if status is PlanStatus.RUNNING else FailedPreconditionError
    raise kind(Reason.ILLEGAL_TRANSITION, f"Cannot {command.value} plan {plan_id}: {instead}.")
