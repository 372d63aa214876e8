"""Which commands a plan's state allows, and what to do instead where it does not."""

from __future__ import annotations

from enum import Enum, auto

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback_plan.domain.state import Apply, PlanRecord
from takeback_plan.domain.wording import short
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason


class Situation(Enum):
    """A plan's phase and state, as far as commands tell them apart."""

    RUNNING = auto()
    WRITING = auto()
    GATE = auto()
    STRATEGY = auto()
    APPROVAL = auto()
    INPUT = auto()
    ROLLED_BACK = auto()
    FOLDER_CHANGED = auto()
    ERRORED = auto()
    UNSTARTED = auto()
    IN_DOUBT = auto()
    COMPLETE = auto()
    CONSTRAINED = auto()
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


_REVIEWABLE = {Situation.INPUT, Situation.COMPLETE, Situation.CONSTRAINED}
_AT_REST = {*_REVIEWABLE, Situation.ROLLED_BACK, Situation.ERRORED}
_ALLOWED = {
    Command.EXECUTE: set(Situation) - {Situation.CANCELLED},
    Command.STEP: _REVIEWABLE,
    Command.CHECKPOINT: {*_AT_REST, Situation.APPROVAL},
    Command.ROLLBACK: {*_AT_REST, Situation.APPROVAL, Situation.FOLDER_CHANGED},
    Command.CORRECT: {*_AT_REST, Situation.APPROVAL, Situation.STRATEGY},
    Command.UNDO: _AT_REST,
    Command.REBASE: _AT_REST,
    Command.BISECT: {*_AT_REST, Situation.APPROVAL},
    Command.APPLY: {*_REVIEWABLE, Situation.WRITING, Situation.IN_DOUBT, Situation.APPLIED},
    Command.REVERT: {Situation.APPLIED},
    Command.CANCEL: set(Situation) - {Situation.WRITING, Situation.IN_DOUBT, Situation.APPLIED},
}
_INSTEAD = {
    Situation.RUNNING: "it is running. Wait for it with `takeback plan watch {plan}`",
    Situation.WRITING: "Apply is writing. Wait for it with `takeback plan watch {plan}`",
    Situation.GATE: "it has not started. Run `takeback plan execute {plan}`",
    Situation.STRATEGY: "it has not started. Run `takeback plan execute {plan}`",
    Situation.APPROVAL: "a step waits for an answer. Run `takeback plan approve {decision}` or `reject`",
    Situation.INPUT: "it is not applied. Take work back with `takeback plan rollback` or `undo`",
    Situation.ROLLED_BACK: "it was rolled back and has work left. Run `takeback plan execute {plan}`",
    Situation.FOLDER_CHANGED: "it waits to be told what to do with its folder. See `takeback plan status {plan}`",
    Situation.ERRORED: "it stopped on an error. Retry with `takeback plan execute {plan}`, or use `correct`",
    Situation.UNSTARTED: "its workspace is not ready. Retry with `takeback plan execute {plan}`",
    Situation.IN_DOUBT: "the outcome of its Apply is not known yet. Run `takeback plan execute {plan}`",
    Situation.COMPLETE: "it is not applied. Take work back with `takeback plan rollback` or `undo`",
    Situation.CONSTRAINED: "it is not applied. Take work back with `takeback plan rollback` or `undo`",
    Situation.APPLIED: "it is applied. Take it back with `takeback plan revert {plan}`",
    Situation.CANCELLED: "it is cancelled. Go on from one of its checkpoints with `takeback plan fork {plan}`",
}
_BY_WAIT_REASON = {
    plan_pb2.WAIT_REASON_GATE: Situation.GATE,
    plan_pb2.WAIT_REASON_APPROVAL: Situation.APPROVAL,
    plan_pb2.WAIT_REASON_OUTCOME_UNKNOWN: Situation.APPROVAL,
    plan_pb2.WAIT_REASON_INPUT: Situation.INPUT,
    plan_pb2.WAIT_REASON_ROLLED_BACK: Situation.ROLLED_BACK,
    plan_pb2.WAIT_REASON_FOLDER_CHANGED: Situation.FOLDER_CHANGED,
}
_BY_STATE = {
    plan_pb2.PLAN_STATE_CONSTRAINED: Situation.CONSTRAINED,
    plan_pb2.PLAN_STATE_APPLIED: Situation.APPLIED,
    plan_pb2.PLAN_STATE_CANCELLED: Situation.CANCELLED,
}


def situation_of(plan: PlanRecord) -> Situation:
    view, intent = plan.view, plan.work.intent
    writing = bool(plan.apply_id)
    if plan.busy:
        return Situation.WRITING if writing else Situation.RUNNING
    if view.state == plan_pb2.PLAN_STATE_WAITING:
        return _BY_WAIT_REASON[view.waiting_for.reason]
    if view.state == plan_pb2.PLAN_STATE_COMPLETE:
        return Situation.STRATEGY if view.phase == plan_pb2.PHASE_STRATEGIZE else Situation.COMPLETE
    if view.state != plan_pb2.PLAN_STATE_ERRORED:
        return _BY_STATE[view.state]
    if writing:
        return Situation.IN_DOUBT
    return Situation.UNSTARTED if intent or not view.base_checkpoint_id else Situation.ERRORED


def require(plan: PlanRecord, command: Command) -> Situation:
    """Returns the plan's situation if it allows the command."""
    situation = situation_of(plan)
    goes_on = command is Command.STEP and situation is Situation.ERRORED and plan.view.actor == ACTOR_TYPE_EXTERNAL
    joins = command is Command.APPLY and plan.busy and isinstance(plan.work.intent, Apply)
    if situation in _ALLOWED[command] or goes_on or joins:
        return situation
    plan_id = short(plan.view.plan_id)
    instead = _INSTEAD[situation].format(plan=plan_id, decision=short(plan.view.waiting_for.decision_id))
    raise FailedPreconditionError(Reason.ILLEGAL_TRANSITION, f"Cannot {command.value} plan {plan_id}: {instead}.")
