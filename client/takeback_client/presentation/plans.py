"""A plan's situation, which is its state made exact enough to say what it means."""

from __future__ import annotations

import re

from takeback.plan.v1 import plan_pb2
from takeback.type.v1.workspace_pb2 import STRATEGY_REHEARSAL, STRATEGY_TRANSACTION_ROLLBACK
from takeback_shared.enums import enum_word

_DRIFT = re.compile(r"\(a drift of ([0-9,]+)%\)$")
_MEANINGS = {
    "gate": "asks before it works out a strategy",
    "approval": "a decision needs approval",
    "input": "ready for a step",
    "rolled_back": "rolled back",
    "outcome_unknown": "a step with side effects was cut short",
    "folder_changed": "its folder is not as it was recorded",
    "in_doubt": "part of its Apply may be written",
    "constrained_in_place": "not applied, and its work is still in place",
    "strategized": "asks before it runs any step",
    "complete": "ready for review",
    "constrained": "nothing was written",
}


def situation_of(plan: plan_pb2.Plan) -> str:
    """Its state, or for a waiting plan what it waits for, or one of three special cases."""
    state = enum_word(plan_pb2.PlanState, plan.state)
    if state == "waiting":
        return enum_word(plan_pb2.WaitReason, plan.waiting_for.reason)
    if state == "errored" and plan.apply_in_doubt:
        return "in_doubt"
    if state == "constrained" and any(sandbox.in_place for sandbox in plan.sandboxes):
        return "constrained_in_place"
    if state == "complete" and plan.phase == plan_pb2.PHASE_STRATEGIZE:
        return "strategized"
    return state


def state_meaning(plan: plan_pb2.Plan) -> str:
    """What its state means, where the state's name does not say."""
    if situation_of(plan) == "constrained" and plan.HasField("apply_phases"):
        return "its Apply has stopped part way"
    return _MEANINGS.get(situation_of(plan), "")


def waits_for_a_person(plan: plan_pb2.Plan) -> bool:
    """Whether its work has stopped short. One that is ready for a step or for review has done all that was asked."""
    situation = situation_of(plan)
    return situation == "strategized" or (plan.state == plan_pb2.PLAN_STATE_WAITING and situation != "input")


def is_database(sandbox: plan_pb2.PlanSandbox) -> bool:
    return sandbox.strategy in (STRATEGY_TRANSACTION_ROLLBACK, STRATEGY_REHEARSAL)


def file_resources(plan: plan_pb2.Plan) -> list[str]:
    return [sandbox.resource for sandbox in plan.sandboxes if not is_database(sandbox)]


def rehearsed_resources(plan: plan_pb2.Plan) -> list[str]:
    return [sandbox.resource for sandbox in plan.sandboxes if sandbox.strategy == STRATEGY_REHEARSAL]


def needed_drift(plan: plan_pb2.Plan) -> int:
    """The percentage that would have let the last Apply past its conflicts. Zero if they are not about row counts."""
    found = (_DRIFT.search(conflict.reason) for conflict in plan.conflicts)
    return max((int(each[1].replace(",", "")) for each in found if each), default=0)
