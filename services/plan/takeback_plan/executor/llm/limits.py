"""When a model is not called again until a person has looked."""

from __future__ import annotations

from takeback.plan.v1.plan_pb2 import Failure, Plan
from takeback.plan.v1.profile_pb2 import Profile
from takeback_plan.domain.state import Spending
from takeback_plan.domain.turns import Conduct, Reply
from takeback_plan.domain.wording import one_line, short
from takeback_plan.executor.llm.dialogue import Dialogue
from takeback_plan.executor.llm.tools import GIVE_UP, reason_for_giving_up
from takeback_shared.reasons import Reason

CONTEXT_FULL = "has no room for a longer conversation. Roll back to shorten it, or split the task"
_MAX_IDLE_TURNS = 5
_DEFAULT_FAILED_REVIEWS = 3
# OpenAI refuses to be asked for fewer.
_MIN_OUTPUT_TOKENS = 16


def with_next_turn(spending: Spending, dialogue: Dialogue | None) -> Spending:
    idle = 0 if dialogue is None or dialogue.advanced else spending.idle_turns + 1
    return spending.but(turns=spending.turns + 1, idle_turns=idle)


def reached(plan: Plan, dialogue: Dialogue | None, spending: Spending, max_turns: int) -> Failure | None:
    """Why the turn that `spending` includes is not to be made, if it is not."""
    limits, execute = plan.effective_profile_snapshot.limits, f"`takeback plan execute {short(plan.plan_id)}`"
    profile = f"profile {plan.effective_profile_snapshot.name}"
    if limits.HasField("max_tokens") and plan.token_count >= limits.max_tokens:
        fork = f"`takeback plan fork {short(plan.plan_id)} {short(plan.head_checkpoint_id)}` goes on with as many again"
        onward = fork if plan.head_checkpoint_id else "Start a new plan with a higher limit"
        cause = f"The model has used {plan.token_count:,} tokens, and {profile} has max_tokens: {limits.max_tokens}"
        return Failure(reason=Reason.LIMIT_REACHED, message=f"{cause}. {onward}.")
    if dialogue and dialogue.own and not dialogue.guided:
        last, failures = dialogue.own[-1].run, dialogue.conduct.failed_checks
        cause = last.error.message if last.error.reason == Reason.LIMIT_REACHED else ""
        if limits.HasField("max_retries_per_step") and failures > limits.max_retries_per_step:
            cause = f"{last.error.message} The {profile} has max_retries_per_step: {limits.max_retries_per_step}."
        if cause:
            guide = f"Go on with `takeback plan correct {short(last.decision_id)} --mode append --guidance TEXT`."
            return Failure(reason=Reason.LIMIT_REACHED, message=f"{cause} {guide}", decision_id=last.decision_id)
    if spending.idle_turns >= _MAX_IDLE_TURNS:
        cause = f"The model's last {_MAX_IDLE_TURNS} answers had no tool call that went through"
        return Failure(
            reason=Reason.MODEL_STUCK, message=f"{cause}. Let it try again with {execute}, or use another model."
        )
    if spending.turns > max_turns:
        cause = f"The model has been called {max_turns} times (TAKEBACK_LLM_MAX_TURNS) and has not finished"
        return Failure(reason=Reason.LIMIT_REACHED, message=f"{cause}. Let it go on with {execute}.")
    return None


def dead_end(plan: Plan, reply: Reply, *, context_full: bool) -> Failure | None:
    """An answer that stops the plan. Taken for a finish, it could have half of the work applied."""
    other = "guide it with `takeback plan correct`" if plan.base_checkpoint_id else "start a plan with another prompt"
    onward = f"Try again with `takeback plan execute {short(plan.plan_id)}`, or {other}."
    if context_full:
        return Failure(reason=Reason.MODEL_CONTEXT_FULL, message=f"The model {CONTEXT_FULL}.")
    if reply.ending == "filtered":
        return Failure(reason=Reason.MODEL_REFUSED, message=f"The model or its provider refused to answer. {onward}")
    if call := next((each for each in reply.calls if each.tool == GIVE_UP), None):
        reason = one_line(reason_for_giving_up(call), 500).removesuffix(".")
        return Failure(reason=Reason.MODEL_GAVE_UP, message=f"The model gave up: {reason}. {onward}")
    return None


def may_mend(profile: Profile, conduct: Conduct) -> bool:
    """Whether finished work that breaks a rule goes back to the model. Not if it changed nothing the last time."""
    limits = profile.limits
    most = limits.max_retries_per_step if limits.HasField("max_retries_per_step") else _DEFAULT_FAILED_REVIEWS
    return conduct.failed_reviews < most and not (conduct.failed_reviews and conduct.failed_checks)


def room_for_answer(plan: Plan, most: int) -> int:
    limits = plan.effective_profile_snapshot.limits
    left = limits.max_tokens - plan.token_count if limits.HasField("max_tokens") else most
    return max(min(most, left), _MIN_OUTPUT_TOKENS)
