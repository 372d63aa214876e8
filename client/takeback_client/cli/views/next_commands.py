"""The commands to suggest for a plan in each situation."""

from __future__ import annotations

from takeback.plan.v1 import plan_pb2
from takeback.type.v1.workspace_pb2 import STRATEGY_TRANSACTION_ROLLBACK
from takeback_client.cli.screen import NextCommand
from takeback_client.plans import Plan
from takeback_client.presentation.plans import situation_of
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason

_REVIEW = NextCommand("plan diff {plan}", "review the changes")
_APPLY = NextCommand("plan apply {plan}{apply_options}", "write them to the real resources")
_ANSWERS = [
    NextCommand("plan explain {decision}", "see what it would do"),
    NextCommand("plan approve {decision}", "let it run"),
    NextCommand("plan reject {decision}", "do not let it run"),
]
_WATCH = [NextCommand("plan watch {plan}", "follow it")]
_COMMANDS_BY_SITUATION = {
    "queued": _WATCH,
    "processing": _WATCH,
    "gate": [NextCommand("plan execute {plan}", "let it start")],
    "approval": _ANSWERS,
    "outcome_unknown": _ANSWERS,
    "input": [NextCommand("plan step {plan} -- COMMAND", "run a step"), _REVIEW, _APPLY],
    "rolled_back": [NextCommand("plan execute {plan}", "go on from here"), _REVIEW],
    "folder_changed": [
        NextCommand("plan execute {plan}", "keep the folder as it is, and go on"),
        NextCommand("plan rollback {plan} {head}", "restore it"),
    ],
    "in_doubt": [
        NextCommand("plan execute {plan}", "finish the Apply"),
        NextCommand("plan cancel {plan}", "take it back"),
    ],
    "constrained_in_place": [
        _REVIEW,
        NextCommand("plan apply {plan}{apply_options}", "try again"),
        NextCommand("plan cancel {plan}", "restore the folder"),
    ],
    "strategized": [
        NextCommand("plan tree {plan}", "read its strategy"),
        NextCommand("plan execute {plan}", "run its steps"),
    ],
    "complete": [NextCommand("plan tree {plan}", "see each decision"), _REVIEW, _APPLY],
    "errored": [
        NextCommand("plan explain {decision}", "see what went wrong"),
        NextCommand("plan execute {plan}", "try again"),
        NextCommand("plan correct {decision} --mode revert -- COMMAND", "replace that step"),
    ],
    "constrained": [_REVIEW, NextCommand("plan apply {plan}{apply_options}", "try again")],
    "applied": [NextCommand("plan revert {plan}", "make a plan that takes it back")],
}
_FIX_THEN_APPLY = [_REVIEW, NextCommand("plan step {plan} -- COMMAND", "fix it"), _APPLY]


def next_commands(plan: Plan, apply_options: str = "") -> list[NextCommand]:
    latest = plan.latest
    if _was_applied_for_good(latest):
        return []
    templates = _FIX_THEN_APPLY if _needs_a_fix(latest) else _COMMANDS_BY_SITUATION.get(situation_of(latest), [])
    ids = {
        "plan": short_id(plan.plan_id),
        "decision": short_id(latest.waiting_for.decision_id or latest.error.decision_id),
        "apply_options": apply_options,
        "head": short_id(latest.head_checkpoint_id),
    }
    if not ids["decision"]:
        templates = [each for each in templates if "{decision}" not in each.words]
    return [NextCommand(each.words.format_map(ids), _purpose(each, latest)) for each in templates]


def _purpose(command: NextCommand, plan: plan_pb2.Plan) -> str:
    passes_a_gate = command.words.startswith("plan execute") and situation_of(plan) in ("gate", "strategized")
    if plan.independent_approval and (passes_a_gate or command.words.startswith(("plan approve", "plan apply"))):
        return f"{command.purpose} (for someone who proposed none of the plan)"
    return command.purpose


def _was_applied_for_good(plan: plan_pb2.Plan) -> bool:
    """`plan revert` takes back neither a branch nor statements."""
    databases = {each.resource for each in plan.sandboxes if each.strategy == STRATEGY_TRANSACTION_ROLLBACK}
    deliveries = [each for receipt in (*plan.partial_receipts, plan.receipt) for each in receipt.deliveries]
    is_for_good = any(each.branch or (each.resource in databases and each.change_count) for each in deliveries)
    return is_for_good and plan.HasField("receipt")


def _needs_a_fix(plan: plan_pb2.Plan) -> bool:
    """Whether a step must come before Apply. For an Apply's own conflicts, the plan's error says what to do."""
    if plan.state == plan_pb2.PLAN_STATE_CONSTRAINED:
        return bool(plan.error.verdicts) or plan.error.reason == Reason.UNRESOLVED_CONFLICTS
    return bool(plan.conflicts) and situation_of(plan) in ("complete", "input")
