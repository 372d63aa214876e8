"""When a model is not called again until a person has looked."""

from __future__ import annotations

from takeback.plan.v1.plan_pb2 import Failure, Plan
from takeback.plan.v1.profile_pb2 import Profile
from takeback_plan.actors.llm.dialogue import Dialogue
from takeback_plan.actors.llm.tools import GIVE_UP, reason_for_giving_up
from takeback_plan.domain.state import ModelUsage
from takeback_plan.domain.turns import FailureCounts, Reply
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line

CONTEXT_FULL = "has no room for a longer conversation. Roll back to shorten it, or split the task"
_MAX_IDLE_TURNS = 5
_DEFAULT_FAILED_REVIEWS = 3
# OpenAI refuses to be asked for fewer.
_MIN_OUTPUT_TOKENS = 16


def with_next_turn(usage: ModelUsage, dialogue: Dialogue | None) -> ModelUsage:
    idle = 0 if dialogue is None or dialogue.advanced else usage.idle_turns + 1
    return usage.replace(turns=usage.turns + 1, idle_turns=idle)


def reached(plan: Plan, dialogue: Dialogue | None, usage: ModelUsage, max_turns: int) -> Failure | None:
    """Why the turn that `usage` includes is not to be made, if it is not."""
    if failure := _out_of_tokens(plan):
        return failure
    if dialogue and (failure := _needs_guidance(plan.effective_profile_snapshot, dialogue)):
        return failure
    execute = f"`takeback plan execute {short_id(plan.plan_id)}`"
    if usage.idle_turns >= _MAX_IDLE_TURNS:
        cause = f"The model's last {_MAX_IDLE_TURNS} answers had no tool call that went through"
        message = f"{cause}. Let it try again with {execute}, or use another model."
        return Failure(reason=Reason.MODEL_STUCK, message=message)
    if usage.turns > max_turns:
        cause = f"The model has been called {max_turns} times (TAKEBACK_LLM_MAX_TURNS) and has not finished"
        return Failure(reason=Reason.LIMIT_REACHED, message=f"{cause}. Let it go on with {execute}.")
    return None


def dead_end(plan: Plan, reply: Reply, *, context_full: bool) -> Failure | None:
    """An answer that stops the plan. Taken for a finish, it could have half of the work applied."""
    other = "guide it with `takeback plan correct`" if plan.base_checkpoint_id else "start a plan with another prompt"
    next_step = f"Try again with `takeback plan execute {short_id(plan.plan_id)}`, or {other}."
    if context_full:
        return Failure(reason=Reason.MODEL_CONTEXT_FULL, message=f"The model {CONTEXT_FULL}.")
    if reply.ending == "filtered":
        return Failure(reason=Reason.MODEL_REFUSED, message=f"The model or its provider refused to answer. {next_step}")
    if call := next((each for each in reply.calls if each.tool == GIVE_UP), None):
        reason = one_line(reason_for_giving_up(call), 500).removesuffix(".")
        return Failure(reason=Reason.MODEL_GAVE_UP, message=f"The model gave up: {reason}. {next_step}")
    return None


def may_fix(profile: Profile, failure_counts: FailureCounts) -> bool:
    """Whether finished work that breaks a rule goes back to the model. Not if it changed nothing the last time."""
    limits = profile.limits
    most = limits.max_retries_per_step if limits.HasField("max_retries_per_step") else _DEFAULT_FAILED_REVIEWS
    changed_nothing = failure_counts.failed_reviews > 0 and failure_counts.failed_checks > 0
    return failure_counts.failed_reviews < most and not changed_nothing


def room_for_answer(plan: Plan, most: int) -> int:
    limits = plan.effective_profile_snapshot.limits
    left = limits.max_tokens - plan.token_count if limits.HasField("max_tokens") else most
    return max(min(most, left), _MIN_OUTPUT_TOKENS)


def _out_of_tokens(plan: Plan) -> Failure | None:
    profile = plan.effective_profile_snapshot
    most = profile.limits.max_tokens
    if not profile.limits.HasField("max_tokens") or plan.token_count < most:
        return None
    if plan.head_checkpoint_id:
        fork = f"takeback plan fork {short_id(plan.plan_id)} {short_id(plan.head_checkpoint_id)}"
        next_step = f"`{fork}` goes on with as many again"
    else:
        next_step = "Start a new plan with a higher limit"
    cause = f"The model has used {plan.token_count:,} tokens, and profile {profile.name} has max_tokens: {most}"
    return Failure(reason=Reason.LIMIT_REACHED, message=f"{cause}. {next_step}.")


def _needs_guidance(profile: Profile, dialogue: Dialogue) -> Failure | None:
    """Its last call met a limit of the profile, or was one failed check too many."""
    if not dialogue.own or dialogue.guided:
        return None
    last = dialogue.own[-1].run
    most = profile.limits.max_retries_per_step
    if profile.limits.HasField("max_retries_per_step") and dialogue.failure_counts.failed_checks > most:
        cause = f"{last.error.message} The profile {profile.name} has max_retries_per_step: {most}."
    elif last.error.reason == Reason.LIMIT_REACHED:
        cause = last.error.message
    else:
        return None
    guide = f"To go on, correct decision {short_id(last.decision_id)} in mode `append`, with `guidance`."
    return Failure(reason=Reason.LIMIT_REACHED, message=f"{cause} {guide}", decision_id=last.decision_id)
