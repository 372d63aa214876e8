"""A plan's summary, and what can be done with it next."""

from __future__ import annotations

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.profile_pb2 import Gate
from takeback.type.v1.workspace_pb2 import Receipt, Strategy
from takeback_client.cli.screen import Screen, Styled, Text
from takeback_client.cli.session import Session
from takeback_client.cli.views.verdicts import show_evidence
from takeback_client.cli.views.words import coloured, count, local_time, short
from takeback_client.plans import Plan
from takeback_client.values import as_json, word
from takeback_shared.reasons import Reason

_MAX_CONFLICTS = 20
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
_REVIEW = ("plan diff {plan}", "review the changes")
_APPLY = ("plan apply {plan}", "write them to the real resources")
_ANSWERS = [
    ("plan explain {decision}", "see what it would do"),
    ("plan approve {decision}", "let it run"),
    ("plan reject {decision}", "do not let it run"),
]
_WATCH = [("plan watch {plan}", "follow it")]
_NEXT = {
    "queued": _WATCH,
    "processing": _WATCH,
    "gate": [("plan execute {plan}", "let it start")],
    "approval": _ANSWERS,
    "outcome_unknown": _ANSWERS,
    "input": [("plan step {plan} -- COMMAND", "run a step"), _REVIEW, _APPLY],
    "rolled_back": [("plan execute {plan}", "go on from here"), _REVIEW],
    "folder_changed": [
        ("plan execute {plan}", "keep the folder as it is, and go on"),
        ("plan rollback {plan} {head}", "restore it"),
    ],
    "in_doubt": [("plan execute {plan}", "finish the Apply"), ("plan cancel {plan}", "take it back")],
    "constrained_in_place": [_REVIEW, ("plan apply {plan}", "try again"), ("plan cancel {plan}", "restore the folder")],
    "strategized": [("plan tree {plan}", "read its strategy"), ("plan execute {plan}", "run its steps")],
    "complete": [("plan tree {plan}", "see each decision"), _REVIEW, _APPLY],
    "errored": [("plan explain {decision}", "see what went wrong"), ("plan execute {plan}", "try again")],
    "constrained": [_REVIEW, ("plan apply {plan}", "try again")],
    "applied": [("plan revert {plan}", "make a plan that takes it back")],
}


def _situation(plan: plan_pb2.Plan) -> str:
    state = word(plan_pb2.PlanState, plan.state)
    if state == "waiting":
        return word(plan_pb2.WaitReason, plan.waiting_for.reason)
    if state == "errored" and plan.apply_in_doubt:
        return "in_doubt"
    if state == "constrained" and any(sandbox.in_place for sandbox in plan.sandboxes):
        return "constrained_in_place"
    return "strategized" if (plan.phase, state) == (plan_pb2.PHASE_STRATEGIZE, "complete") else state


def meaning_of(plan: plan_pb2.Plan) -> str:
    """What its state means, where the state's name does not say."""
    return _MEANINGS.get(_situation(plan), "")


def next_steps(plan: Plan) -> list[tuple[str, str]]:
    latest = plan.latest
    decision = short(latest.waiting_for.decision_id or latest.error.decision_id)
    hints = _NEXT.get(_situation(latest), [])
    # The way past an Apply's conflicts depends on the resource, and is in the plan's error.
    held_up = plan.state == "constrained" and (
        latest.error.verdicts or latest.error.reason == Reason.UNRESOLVED_CONFLICTS
    )
    if held_up or (latest.conflicts and _situation(latest) in ("complete", "input")):
        hints = [_REVIEW, ("plan step {plan} -- COMMAND", "mend it"), _APPLY]
    if any(delivery.branch for delivery in latest.receipt.deliveries):
        hints = []
    return [
        (words.format(plan=short(plan.plan_id), decision=decision, head=short(latest.head_checkpoint_id)), why)
        for words, why in hints
        if decision or "{decision}" not in words
    ]


def show_plan(screen: Screen, plan: Plan) -> None:
    latest = plan.latest
    meaning = meaning_of(latest)
    screen.line(Styled(f"Plan {plan.plan_id}", "bold"), "  ", coloured(plan.state), f": {meaning}" if meaning else "")
    profile, waiting = latest.automation_profile, latest.waiting_for
    provenance = word(plan_pb2.Provenance, profile.provenance)
    gate = word(Gate, waiting.gate)
    limits = latest.effective_profile_snapshot.limits
    allowance = f" of {limits.max_tokens:,}" if limits.HasField("max_tokens") else ""
    fields: list[tuple[str, Text]] = [
        ("Action", latest.action),
        ("Projects", ", ".join(latest.projects)),
        ("Sandboxes", ", ".join(map(_sandbox, latest.sandboxes))),
        ("Profile", f"{profile.name} ({provenance})" if profile.name else "none, so every gate asks"),
        ("Phase", plan.phase + (f", attempt {latest.attempt}" if latest.attempt > 1 else "")),
        (
            "Steps",
            f"{latest.decision_count:,}{' in all attempts' * (latest.attempt > 1)}" if latest.decision_count else "",
        ),
        ("Checkpoint", latest.head_checkpoint_id),
        ("Waiting", waiting.decision_id and waiting.decision_id + (f", at the {gate} gate" if gate else "")),
        ("Fork of", latest.forked_from_plan_id),
        ("Reverts", latest.reverts_plan_id),
        ("Tokens", f"{latest.token_count:,}{allowance}" if latest.token_count else ""),
        ("Summary", latest.summary),
    ]
    screen.fields(fields + (_receipt(latest.receipt) if latest.HasField("receipt") else []))
    if latest.conflicts:
        screen.heading("In doubt" if _situation(latest) == "in_doubt" else "Conflicts")
        for conflict in latest.conflicts[:_MAX_CONFLICTS]:
            screen.line("  ", Styled(as_json(conflict)["path"], "red"), " ", conflict.reason)
        if len(latest.conflicts) > _MAX_CONFLICTS:
            screen.line(Styled(f"  and {len(latest.conflicts) - _MAX_CONFLICTS:,} more, in --format json", "dim"))
    for verdict in latest.error.verdicts:
        screen.heading(verdict.summary)
        show_evidence(screen, verdict)


def _sandbox(sandbox: plan_pb2.PlanSandbox) -> str:
    strategy = word(Strategy, sandbox.strategy) or "auto"
    return f"{sandbox.resource} ({strategy}{', in place' if sandbox.in_place else ''})"


def _receipt(receipt: Receipt) -> list[tuple[str, Text]]:
    fields: list[tuple[str, Text]] = [("Applied", f"{local_time(receipt.apply_time)} by {receipt.applied_by}")]
    for delivery in receipt.deliveries:
        branch = f", as {delivery.commit[:12]} on the branch {delivery.branch}" if delivery.branch else ""
        fields.append(("Wrote", f"{count(delivery.change_count, 'change')} to {delivery.resource}{branch}"))
        if delivery.left_out_count:
            fields.append(("Left out", f"{count(delivery.left_out_count, 'change')} inside an existing .git folder"))
    if receipt.ignored_count:
        fields.append(("Left out", f"{count(receipt.ignored_count, 'change')} to paths that git ignores"))
    return fields


def report_plan(session: Session, plan: Plan, **more: object) -> int:
    """Prints the plan, with `more` keys in its JSON, and returns the exit status of the work that led there."""
    session.report({**as_json(plan.latest), **more}, lambda screen: show_plan(screen, plan))
    return conclude(session, plan)


def conclude(session: Session, plan: Plan) -> int:
    """Prints the plan's warnings, its error and the way onward, and returns the exit status."""
    session.out.stream.flush()
    for warning in plan.latest.warnings:
        session.notes.warning(warning)
    if plan.latest.error.message:
        session.notes.error(plan.latest.error.message)
    question = plan.latest.waiting_for.message
    if question:
        session.notes.error(question)
    session.hint(*next_steps(plan))
    return int(bool(question) or plan.state in ("errored", "constrained", "cancelled"))
