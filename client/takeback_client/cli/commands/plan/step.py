"""`takeback plan step`."""

from __future__ import annotations

import math
import shlex
from datetime import timedelta
from typing import Any

import click

from takeback.invariant.v1.verdict_pb2 import OUTCOME_PASSED
from takeback.plan.v1.decision_pb2 import Reasoning
from takeback.type.v1.step_pb2 import Step
from takeback_client.cli import options
from takeback_client.cli.file_inputs import proposed_step
from takeback_client.cli.hints import failure_with_hint
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.screen import NextCommand
from takeback_client.cli.views.next_commands import next_commands
from takeback_client.cli.views.verdicts import show_verdicts
from takeback_client.decisions import UNFINISHED_STATUSES, StepResult
from takeback_client.json_form import as_json
from takeback_client.presentation.decisions import decision_outcome
from takeback_client.presentation.statuses import status_mark
from takeback_client.values import duration
from takeback_shared.ids import short_id

# A shell's exit code for a program that it cannot find.
_COMMAND_NOT_FOUND = 127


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
@click.option(
    "--env", metavar="K=V", multiple=True, callback=options.name_value_pairs, help="A variable for the command."
)
@click.option("--secret", "secrets", metavar="NAME", multiple=True, help="Set NAME from TAKEBACK_SECRET_NAME.")
@options.timeout_option
@options.detach_option
def step(
    invocation: Invocation,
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
        plan = invocation.client.plan(plan_id)
        result = with_progress(
            invocation, "Running", lambda: plan.step(proposed, reasoning=reasoning, detach=detach), plan
        )
    invocation.report(as_json(result.decision), lambda screen: screen.block(result.output))
    _show_outcome(invocation, result)
    is_unfinished = result.decision.status in UNFINISHED_STATUSES
    if is_unfinished:
        invocation.suggest(*next_commands(plan))
    if result.exit_code == _COMMAND_NOT_FOUND and len(argv) == 1 and " " in argv[0]:
        invocation.suggest(
            NextCommand(
                f"plan step {short_id(plan.plan_id)} -- sh -c {shlex.quote(argv[0])}", "run it as a shell script"
            )
        )
    return 0 if result.ok or is_unfinished else 1


def _show_outcome(invocation: Invocation, result: StepResult) -> None:
    decision = result.decision
    run = decision.run
    if not invocation.wants_json:
        invocation.notes.line(
            status_mark(decision.status), f" Decision {short_id(decision.decision_id)}: ", decision_outcome(decision)
        )
        show_verdicts(invocation.notes, (verdict for verdict in run.verdicts if verdict.outcome != OUTCOME_PASSED))
    for notice in run.notices:
        invocation.notes.warning(notice.message)
    if run.output_truncated:
        invocation.notes.warning("The output passed its limit, and part of it was left out.")
    if run.error.message:
        invocation.notes.error(failure_with_hint(run.error, decision.plan_id, decision.decision_id))
