"""An `llm` actor's turns, and the tokens that they use."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import EVENT_TYPE_MODEL_ANSWERED
from takeback.plan.v1.plan_pb2 import Failure
from takeback_plan.domain.records import PlanDraft
from takeback_plan.domain.state import DecisionState, ModelUsage
from takeback_plan.domain.transitions import events, head, lifecycle


def record_turn(plan: PlanDraft, turn_id: str, usage: ModelUsage, tokens: int, message: str) -> None:
    """`usage` counts this turn already, but not its tokens."""
    head.update_position(plan, turn_id=turn_id, summary="")
    plan.public.token_count += tokens
    plan.executor.model_usage = usage.replace(tokens=usage.tokens + tokens)
    events.emit(plan, EVENT_TYPE_MODEL_ANSWERED, message, token_count=tokens)


def charge_to(plan: PlanDraft, decision: DecisionState) -> DecisionState:
    """Puts the tokens that the actor has used since its last decision down to this one."""
    charged = decision.replace(tokens=plan.executor.model_usage.tokens)
    plan.executor.model_usage.tokens = 0
    return charged


def record_summary(plan: PlanDraft, summary: str) -> None:
    head.update_position(plan, summary=summary)
    plan.executor.model_usage = ModelUsage()


def stop_at_limit(plan: PlanDraft, failure: Failure) -> None:
    """Turns are counted anew once a person has let it go on."""
    plan.executor.model_usage = ModelUsage(tokens=plan.executor.model_usage.tokens)
    lifecycle.fail(plan, failure)
