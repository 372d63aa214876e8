"""A plan's summary, its problems, and the exit status that goes with them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.profile_pb2 import Gate
from takeback.type.v1.environment_pb2 import ENVIRONMENT_KIND_HOST
from takeback.type.v1.workspace_pb2 import Receipt, Strategy
from takeback_client.cli.hints import failure_with_hint
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.next_commands import next_commands
from takeback_client.cli.views.verdicts import show_evidence
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.commits import delivered_commits
from takeback_client.presentation.copies import copies_of, phases_so_far
from takeback_client.presentation.plans import situation_of, state_meaning, waits_for_a_person
from takeback_client.presentation.statuses import coloured
from takeback_client.presentation.text import Printable, Styled
from takeback_client.presentation.words import counted, local_time
from takeback_shared.enums import enum_word
from takeback_shared.ids import short_id

WAITING_STATUS = 3
_MAX_CONFLICTS = 20


def report_plan(invocation: Invocation, plan: Plan, **more: object) -> int:
    """Prints the plan, with `more` keys in its JSON, and returns the exit status of the work that led there."""
    invocation.report({**as_json(plan.latest), **more}, lambda screen: show_plan(screen, plan))
    show_problems_and_next(invocation, plan)
    return exit_status(invocation, plan)


def show_problems_and_next(invocation: Invocation, plan: Plan, apply_options: str = "") -> None:
    """Prints the plan's warnings, its error and what to do next. A further try at an Apply gets `apply_options`."""
    latest = plan.latest
    invocation.out.stream.flush()
    for warning in latest.warnings:
        if warning not in invocation.old_warnings:
            invocation.notes.warning(warning)
    if latest.error.message:
        invocation.notes.error(failure_with_hint(latest.error, plan.plan_id))
    if latest.waiting_for.message:
        invocation.notes.error(latest.waiting_for.message)
    goes_without_saying = invocation.is_short and situation_of(latest) == "input" and not latest.conflicts
    if not goes_without_saying:
        invocation.suggest(*next_commands(plan, apply_options))


@contextmanager
def showing_new_warnings(invocation: Invocation, plan: Plan) -> Iterator[None]:
    """Any look at a live plan can revert an outside change, or find that its processes are gone."""
    known = set(plan.latest.warnings)
    yield
    invocation.out.stream.flush()
    for warning in plan.latest.warnings:
        if warning not in known:
            invocation.notes.warning(warning)


def fails_for_waiting(invocation: Invocation, plan: Plan) -> bool:
    return invocation.fail_if_waiting and waits_for_a_person(plan.latest)


def exit_status(invocation: Invocation, plan: Plan) -> int:
    """A plan that waits has a message only if something went wrong."""
    if fails_for_waiting(invocation, plan):
        return WAITING_STATUS
    if plan.latest.waiting_for.message or plan.state in ("errored", "constrained", "cancelled"):
        return 1
    return 0


def show_plan(screen: Screen, plan: Plan) -> None:
    latest = plan.latest
    meaning = state_meaning(latest)
    screen.line(Styled(f"Plan {plan.plan_id}", "bold"), "  ", coloured(plan.state), f": {meaning}" if meaning else "")
    fields: list[tuple[str, Printable]] = [
        ("Action", latest.action),
        ("Projects", ", ".join(latest.projects)),
        ("Sandboxes", ", ".join(map(_sandbox_text, latest.sandboxes))),
        *(("Copy", copy) for copy in copies_of(latest, short_id(plan.plan_id))),
        ("Live", "steps share loopback and /tmp, and what they start goes on" if latest.live else ""),
        ("Environment", _environment_text(latest)),
        ("Profile", _profile_text(latest)),
        ("Phase", f"{plan.phase}, attempt {latest.attempt}" if latest.attempt > 1 else plan.phase),
        ("Steps", _steps_text(latest)),
        ("Checkpoint", latest.head_checkpoint_id),
        ("Waiting", _waiting_text(latest)),
        ("Apply's phases", Styled(phases_so_far(latest), "yellow")),
        ("Fork of", latest.forked_from_plan_id),
        ("Reverts", latest.reverts_plan_id),
        ("Tokens", _tokens_text(latest)),
        ("Summary", latest.summary),
    ]
    for receipt in latest.partial_receipts:
        fields += _receipt_fields("Applied part", receipt, with_id=True)
    if latest.HasField("receipt"):
        fields += _receipt_fields("Applied", latest.receipt, with_id=bool(latest.partial_receipts))
    screen.fields(fields)
    _show_obstacles(screen, latest)


def show_apply_in_brief(screen: Screen, plan: Plan, earlier_parts: int) -> None:
    """What the latest Apply wrote, or what was in its way."""
    latest = plan.latest
    receipts = [latest.receipt] if latest.HasField("receipt") else latest.partial_receipts[earlier_parts:]
    for receipt in receipts:
        _, *fields = _receipt_fields("", receipt, with_id=False)
        for label, text in fields or [("Wrote", "nothing")]:
            if text:
                screen.line(label, " ", text, ".")
    if receipts and plan.state != "applied":
        screen.line("The plan stays open with the rest.")
    _show_obstacles(screen, latest)


def _show_obstacles(screen: Screen, latest: plan_pb2.Plan) -> None:
    if latest.conflicts:
        show_conflicts(screen, latest)
    for verdict in latest.error.verdicts:
        screen.heading(verdict.summary)
        show_evidence(screen, verdict)


def show_conflicts(screen: Screen, plan: plan_pb2.Plan) -> None:
    screen.heading("In doubt" if situation_of(plan) == "in_doubt" else "Conflicts")
    for conflict in plan.conflicts[:_MAX_CONFLICTS]:
        screen.line("  ", Styled(as_json(conflict)["path"], "red"), " ", conflict.reason)
    if len(plan.conflicts) > _MAX_CONFLICTS:
        screen.line(Styled(f"  and {len(plan.conflicts) - _MAX_CONFLICTS:,} more, in --format json", "dim"))


def _profile_text(plan: plan_pb2.Plan) -> str:
    profile = plan.automation_profile
    if not profile.name:
        return "none, so every gate asks"
    return f"{profile.name} ({enum_word(plan_pb2.Provenance, profile.provenance)})"


def _steps_text(plan: plan_pb2.Plan) -> str:
    if not plan.decision_count:
        return ""
    scope = " in all attempts" if plan.attempt > 1 else ""
    return f"{plan.decision_count:,}{scope}"


def _waiting_text(plan: plan_pb2.Plan) -> str:
    waiting = plan.waiting_for
    if waiting.decision_id and waiting.gate:
        return f"{waiting.decision_id}, at the {enum_word(Gate, waiting.gate)} gate"
    return waiting.decision_id


def _tokens_text(plan: plan_pb2.Plan) -> str:
    if not plan.token_count:
        return ""
    limits = plan.effective_profile_snapshot.limits
    allowance = f" of {limits.max_tokens:,}" if limits.HasField("max_tokens") else ""
    return f"{plan.token_count:,}{allowance}"


def _sandbox_text(sandbox: plan_pb2.PlanSandbox) -> str:
    strategy = enum_word(Strategy, sandbox.strategy) or "auto"
    in_place = ", in place" if sandbox.in_place else ""
    return f"{sandbox.resource} ({strategy}{in_place})"


def _environment_text(plan: plan_pb2.Plan) -> str:
    for sandbox in plan.sandboxes:
        if sandbox.environment == ENVIRONMENT_KIND_HOST:
            return f"host, with {', '.join(sandbox.shown)}" if sandbox.shown else "host"
    return ", ".join(
        f"{sandbox.resource} in {sandbox.image.reference.partition('@')[0]}@{sandbox.image.digest}"
        for sandbox in plan.sandboxes
        if sandbox.HasField("image")
    )


def _receipt_fields(label: str, receipt: Receipt, *, with_id: bool) -> list[tuple[str, Printable]]:
    name = f", as {short_id(receipt.apply_id)}" if with_id else ""
    fields: list[tuple[str, Printable]] = [(label, f"{local_time(receipt.apply_time)} by {receipt.applied_by}{name}")]
    for delivery in receipt.deliveries:
        branch = f", as {delivery.commit[:12]} on the branch {delivery.branch}" if delivery.branch else ""
        fields.append(("Wrote", f"{counted(delivery.change_count, 'change')} to {delivery.resource}{branch}"))
        how_to_keep = " (--keep-commits keeps them)" if delivery.squashed_commit_count else ""
        fields.append(("Delivered", delivered_commits(delivery) + how_to_keep))
        if delivery.left_out_count:
            fields.append(("Left out", f"{counted(delivery.left_out_count, 'change')} inside an existing .git folder"))
    if receipt.ignored_count:
        fields.append(("Left out", f"{counted(receipt.ignored_count, 'change')} to paths that git ignores"))
    return fields
