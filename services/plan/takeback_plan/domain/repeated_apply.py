"""Tells a repeated Apply, which changes nothing, from one that asks for something else."""

from __future__ import annotations

from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback.plan.v1.plan_pb2 import Plan
from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback.type.v1.workspace_pb2 import ApplyChoices, Receipt
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line


def check_join(plan: Plan, begun: ApplyOptions, asked: ApplyOptions) -> None:
    """For an Apply that is under way or in doubt, and that this request would wait for or finish."""
    first = ApplyChoices(
        branch=begun.branch,
        include_ignored=begun.include_ignored,
        commit_message=begun.commit_message,
        keep_commits=begun.keep_commits,
    )
    if difference := _difference(first, asked) or _difference_in_replay(begun, asked):
        raise FailedPreconditionError(
            Reason.APPLY_UNDER_WAY,
            f"An Apply of this plan has begun, {difference}. Give the same options, or see "
            f"`takeback plan status {short_id(plan.plan_id)}`.",
        )


def check_repeat(plan: Plan, asked: ApplyOptions) -> None:
    receipt = plan.receipt
    first = ApplyChoices()
    first.CopyFrom(receipt.choices if receipt.HasField("choices") else _apparent_choices(plan, asked))
    branches = {delivery.branch for delivery in receipt.deliveries} - {""}
    if asked.branch in branches:  # It names the branch that a git URL gets by default.
        first.branch = asked.branch
    if not branches:
        first.commit_message = asked.commit_message
    if difference := _difference(first, asked):
        raise FailedPreconditionError(
            Reason.ALREADY_APPLIED, f"The plan is applied already, {difference}. {_next_step(plan, first, asked)}"
        )


def _apparent_choices(plan: Plan, asked: ApplyOptions) -> ApplyChoices:
    """Release 0.1.0 recorded none. Where its receipt would be the same either way, the request is taken as a repeat."""
    receipt: Receipt = plan.receipt
    branches = {delivery.branch for delivery in receipt.deliveries} - {"", f"takeback/{plan.plan_id}"}
    return ApplyChoices(
        branch=min(branches, default="") if receipt.deliveries else asked.branch,
        include_ignored=asked.include_ignored and not receipt.ignored_count,
        commit_message=asked.commit_message,
    )


def _difference(first: ApplyChoices, asked: ApplyOptions) -> str:
    if asked.branch != first.branch and asked.branch:
        return f"and not as the branch {one_line(asked.branch)}"
    if asked.branch != first.branch:
        return f"as the branch {one_line(first.branch)}"
    if asked.include_ignored != first.include_ignored:
        return f"{'with' if first.include_ignored else 'without'} the paths that git ignores"
    if asked.keep_commits != first.keep_commits:
        return f"{'with' if first.keep_commits else 'without'} the steps' commits"
    if asked.commit_message not in ("", first.commit_message):
        return "with another commit message"
    return ""


def _difference_in_replay(begun: ApplyOptions, asked: ApplyOptions) -> str:
    """These only say what an Apply may do on its way, so they no longer matter once it is done."""
    if asked.in_phases != begun.in_phases:
        return f"{'with' if begun.in_phases else 'without'} `in_phases`"
    if asked.allow_drift_percent != begun.allow_drift_percent:
        return f"with an `allow_drift_percent` of {begun.allow_drift_percent:g}"
    return ""


def _next_step(plan: Plan, first: ApplyChoices, asked: ApplyOptions) -> str:
    plan_id = short_id(plan.plan_id)
    applied = short_id(plan.receipt.checkpoint_id)
    if first.include_ignored and not asked.include_ignored and not (first.branch or asked.branch):
        return f"To take it back, run `takeback plan revert {plan_id}`."
    then = "apply the fork" if plan.actor == ACTOR_TYPE_EXTERNAL else "`execute` the fork and apply it"
    return f"To get the rest, run `takeback plan fork {plan_id} {applied}`, then {then} with these options."
