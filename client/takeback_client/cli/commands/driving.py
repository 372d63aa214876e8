"""Commands that make a plan and move it on."""

from __future__ import annotations

import math
import shlex
from datetime import timedelta
from typing import Any

import click

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback.invariant.v1.verdict_pb2 import OUTCOME_PASSED
from takeback.plan.v1.decision_pb2 import Reasoning
from takeback.type.v1.step_pb2 import Step
from takeback_client.cli import completion, options
from takeback_client.cli.progress import settle, working
from takeback_client.cli.proposals import proposed_step
from takeback_client.cli.session import Session, command
from takeback_client.cli.views.decisions import outcome
from takeback_client.cli.views.plans import next_steps, report_plan
from takeback_client.cli.views.verdicts import show_verdicts
from takeback_client.cli.views.words import mark, short
from takeback_client.decisions import StepResult
from takeback_client.plans import Plan
from takeback_client.values import as_json, duration

_NOT_FOUND = 127
_FINE = ("succeeded", "waiting", "pending", "running")
projects_argument = click.argument(
    "projects", metavar="PROJECT...", nargs=-1, required=True, shell_complete=completion.projects
)
comment_option = click.option("--comment", default="", help="A note for the record.")
rules_option = click.option(
    "--invariant", "rule_files", type=options.FILE, metavar="FILE", multiple=True, help="A rule for this plan alone."
)


def _rules(session: Session, files: tuple[str, ...]) -> list[Invariant]:
    if not files:
        return []
    from takeback_client.files import formats, reading

    rules: list[Invariant] = []
    for file in files:
        with reading.Source(formats.Invariant, file) as rule:
            rules += session.client.invariants.validate(rule)
    return rules


@command("takeback plan use rename-module shop --arg new_name=helpers")
@click.argument("action", shell_complete=completion.actions)
@projects_argument
@options.arg_option
@options.profile_option
@options.strategy_option
@rules_option
@options.detach_option
def use(
    session: Session, action: str, projects: tuple[str, ...], rule_files: tuple[str, ...], detach: bool, **choices: Any
) -> int:
    """Make a plan from an action.

    It goes as far as its automation profile allows.
    """
    plan = session.client.use_action(action, *projects, invariants=_rules(session, rule_files), detach=True, **choices)
    return report_plan(session, settle(session, plan, detach))


@command("takeback plan open shop --automation-profile trusted")
@projects_argument
@options.profile_option
@options.strategy_option
@rules_option
@click.option("--prompt", default="", help="What the plan is for.")
@options.detach_option
def open_plan(
    session: Session, projects: tuple[str, ...], rule_files: tuple[str, ...], detach: bool, **choices: Any
) -> int:
    """Make a plan that you drive, one step at a time."""
    plan = session.client.open_plan(*projects, invariants=_rules(session, rule_files), detach=True, **choices)
    return report_plan(session, settle(session, plan, detach))


@command("takeback plan execute 7QK2")
@options.plan_argument
@options.detach_option
def execute(session: Session, plan_id: str, detach: bool) -> int:
    """Pass the gate that asks, resume, or retry."""
    plan = session.client.plan(plan_id)
    started = working(session, "Executing", lambda: plan.execute(detach=detach), plan, list_steps=True)
    if not started:
        session.notes.line(f"There was nothing to start: the plan is {plan.state}.")
    return report_plan(session, plan, nothing_to_do=not started)


@command(
    "takeback plan step 7QK2 -- python3 -B main.py",
    "takeback plan step 7QK2 -- sh -c 'date > built.txt'",
    "takeback plan step 7QK2 --step examples/note-step.yaml",
)
@options.plan_argument
@options.command_argument
@options.step_option
@click.option("--name", default="", help="A short name for the decision.")
@options.resource_option
@click.option("--confidence", type=click.FloatRange(0, 1), metavar="0..1", help="How sure you are, for the gates.")
@click.option("--rationale", default="", help="Why, for the record.")
@click.option("--network", is_flag=True, help="Let it use the network, which no rollback undoes.")
@click.option("--env", metavar="K=V", multiple=True, callback=options.pairs, help="A variable for the command.")
@click.option("--secret", "secrets", metavar="NAME", multiple=True, help="Set NAME from TAKEBACK_SECRET_NAME.")
@options.timeout_option
@options.detach_option
def step(
    session: Session,
    plan_id: str,
    argv: tuple[str, ...],
    step_file: str | None,
    rationale: str,
    timeout: timedelta | None,
    detach: bool,
    **given: Any,
) -> int:
    """Run one command, or any tool, as a decision.

    No shell reads COMMAND, and no virtual environment is active, so call `.venv/bin/pytest`. It exits with 1 if the
    command fails, or if the step is refused or reverted.
    """
    if math.isnan(given["confidence"] or 0):
        raise click.UsageError("--confidence must be a number from 0 to 1.")
    reasoning = Reasoning(rationale=rationale)
    with proposed_step(argv, step_file) as proposed:
        proposed.MergeFrom(Step(**given, timeout=duration(timeout)))
        plan = session.client.plan(plan_id)
        result = working(session, "Running", lambda: plan.step(proposed, reasoning=reasoning, detach=detach), plan)
    session.report(as_json(result.decision), lambda screen: screen.block(result.output))
    _show_outcome(session, result)
    if not result.ok and result.status in _FINE:
        session.hint(*next_steps(plan))
    if result.exit_code == _NOT_FOUND and len(argv) == 1 and " " in argv[0]:
        session.hint((f"plan step {short(plan.plan_id)} -- sh -c {shlex.quote(argv[0])}", "run it as a shell script"))
    return int(result.status not in _FINE)


def _show_outcome(session: Session, result: StepResult) -> None:
    decision, run = result.decision, result.decision.run
    if not session.wants_json:
        session.notes.line(mark(decision.status), f" Decision {short(decision.decision_id)}: ", outcome(decision))
        show_verdicts(session.notes, (verdict for verdict in run.verdicts if verdict.outcome != OUTCOME_PASSED))
    for notice in run.notices:
        session.notes.warning(notice.message)
    if run.output_truncated:
        session.notes.warning("The output passed its limit, and part of it was left out.")
    if run.error.message:
        session.notes.error(run.error.message)


@command("takeback plan approve 3MRT")
@options.decision_argument
@comment_option
@options.detach_option
def approve(session: Session, decision_id: str, **choices: Any) -> int:
    """Let a waiting decision run."""
    decisions = session.client.decisions
    plan = session.client.plan(decisions.explain(decision_id).decision.plan_id)
    result = working(session, "Running", lambda: decisions.approve(decision_id, **choices), plan, list_steps=True)
    plan.latest = result.plan
    if not session.wants_json:
        session.out.block(result.output)
    failed = result.status not in _FINE and not (result.status == "failed" and result.decision.step.allow_failure)
    return report_plan(session, plan, decision=as_json(result.decision)) or int(failed)


@command("takeback plan reject 3MRT --comment 'not on a Friday'")
@options.decision_argument
@comment_option
@options.detach_option
def reject(session: Session, decision_id: str, **choices: Any) -> None:
    """End a waiting decision without running it."""
    result = session.client.decisions.reject(decision_id, **choices)
    report_plan(session, Plan(session.client.connection, result.plan), decision=as_json(result.decision))


@command("takeback plan cancel 7QK2")
@options.plan_argument
@options.detach_option
def cancel(session: Session, plan_id: str, detach: bool) -> int:
    """End a plan for good. Its checkpoints stay."""
    plan = session.client.plan(plan_id)
    working(session, "Cancelling", lambda: plan.cancel(detach=detach), plan)
    status = report_plan(session, plan)
    return 0 if plan.state == "cancelled" else status
