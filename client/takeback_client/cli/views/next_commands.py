"""The commands to suggest for a plan in each situation."""

from __future__ import annotations

from takeback.plan.v1 import plan_pb2
from takeback_client.cli.screen import NextCommand
from takeback_client.plans import Plan
from takeback_client.presentation.plans import is_database, needed_drift, rehearsed_resources, situation_of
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
_ALLOW_DRIFT = NextCommand("plan apply {plan}{apply_options} --allow-drift {drift}", "accept that row counts differ")
_REHEARSE_AGAIN = NextCommand("plan rebase {plan}", "run the steps again on a new copy of the database")


def next_commands(plan: Plan, apply_options: str = "") -> list[NextCommand]:
    latest = plan.latest
    if _was_applied_for_good(latest):
        return []
    templates = _templates(latest)
    needs_phases = latest.error.reason == Reason.NEEDS_PHASES or latest.HasField("apply_phases")
    if needs_phases and "--in-phases" not in apply_options:
        apply_options += " --in-phases"
    ids = {
        "plan": short_id(plan.plan_id),
        "decision": short_id(latest.waiting_for.decision_id or latest.error.decision_id),
        "apply_options": apply_options,
        "drift": str(needed_drift(latest)),
        "head": short_id(latest.head_checkpoint_id),
    }
    if not ids["decision"]:
        templates = [each for each in templates if "{decision}" not in each.words]
    return [NextCommand(each.words.format_map(ids), _purpose(each, latest)) for each in templates]


def _templates(plan: plan_pb2.Plan) -> list[NextCommand]:
    if _needs_a_fix(plan):
        return _FIX_THEN_APPLY
    usual = _COMMANDS_BY_SITUATION.get(situation_of(plan), [])
    rehearsed = rehearsed_resources(plan)
    if situation_of(plan) != "constrained" or not any(each.resource in rehearsed for each in plan.conflicts):
        return usual
    # A rebase would repeat committed phases, and is refused.
    again = [] if plan.HasField("apply_phases") else [_REHEARSE_AGAIN]
    if needed_drift(plan):
        return [*again, _ALLOW_DRIFT]
    return [*usual, *again]


def _purpose(command: NextCommand, plan: plan_pb2.Plan) -> str:
    passes_a_gate = command.words.startswith("plan execute") and situation_of(plan) in ("gate", "strategized")
    if plan.independent_approval and (passes_a_gate or command.words.startswith(("plan approve", "plan apply"))):
        return f"{command.purpose} (for someone who proposed none of the plan)"
    return command.purpose


def _was_applied_for_good(plan: plan_pb2.Plan) -> bool:
    """`plan revert` takes back neither a branch nor statements."""
    databases = {each.resource for each in plan.sandboxes if is_database(each)}
    deliveries = [each for receipt in (*plan.partial_receipts, plan.receipt) for each in receipt.deliveries]
    is_for_good = any(each.branch or (each.resource in databases and each.change_count) for each in deliveries)
    return is_for_good and plan.HasField("receipt")


def _needs_a_fix(plan: plan_pb2.Plan) -> bool:
    """Whether a step must come before Apply. For an Apply's own conflicts, the plan's error says what to do."""
    if plan.state == plan_pb2.PLAN_STATE_CONSTRAINED:
        return bool(plan.error.verdicts) or plan.error.reason == Reason.UNRESOLVED_CONFLICTS
    return bool(plan.conflicts) and situation_of(plan) in ("complete", "input")
