"""`takeback plan correct`."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click

from takeback.plan.v1.revision_pb2 import CorrectionMode
from takeback.type.v1.step_pb2 import Step
from takeback_client.cli import options
from takeback_client.cli.file_inputs import proposed_step
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.revisions import report_correction


@command(
    "takeback plan correct 3MRT --mode revert -- mv util.py tools.py",
    "takeback plan correct 3MRT --mode revert --step examples/note-step.yaml",
    "takeback plan correct 3MRT --mode append --guidance 'Keep the old name as an alias'",
)
@options.decision_argument
@click.argument("argv", metavar="[-- COMMAND [ARG]...]", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--mode",
    type=options.EnumChoice(CorrectionMode),
    required=True,
    help="revert replaces the decision. append adds work at the end.",
)
@options.step_option
@click.option("--guidance", default="", help="What the actor should do differently.")
@options.replay_option
@options.dry_run_option
@options.waiting_options
def correct(
    invocation: Invocation, decision_id: str, argv: tuple[str, ...], step_file: str | None, **choices: Any
) -> int:
    """Replace one decision, or add a correction.

    Give the new step as a command after `--` or with --step, or else give the actor --guidance. In mode revert, an
    action's later steps are kept or run again. Those that you submitted are taken back, unless you give --replay.
    """
    new_step: AbstractContextManager[Step | None] = nullcontext()
    if argv or step_file is not None:
        new_step = proposed_step(argv, step_file)
    decisions = invocation.client.decisions
    with new_step as step:
        target = decisions.explain(decision_id).decision
        plan = invocation.client.plan(target.plan_id)
        response = with_progress(
            invocation, "Taking it back", lambda: decisions.correct(decision_id, step=step, **choices), plan
        )
    plan.latest = response.plan
    verb = "Would correct" if choices["dry_run"] else "Corrected"
    return report_correction(invocation, plan, target, response.correction, verb, dry_run=choices["dry_run"])
