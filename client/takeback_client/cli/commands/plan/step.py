"""`takeback plan step`."""

from __future__ import annotations

import itertools
import math
from datetime import timedelta
from typing import Any

import click

from takeback.plan.v1.decision_pb2 import RUN_STATUS_WAITING, Reasoning
from takeback.type.v1.step_pb2 import Step
from takeback_client.cli import options
from takeback_client.cli.attach import OutputRelay, attached, own_terminal
from takeback_client.cli.file_inputs import proposed_step
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.live_output import show_as_text
from takeback_client.cli.progress import say_which_step_comes_first, wait_until_started, with_progress
from takeback_client.cli.views.plans import WAITING_STATUS, showing_new_warnings
from takeback_client.cli.views.steps import commands_for_process, report_step
from takeback_client.decisions import UNFINISHED_STATUSES, StepResult
from takeback_client.plans import Plan
from takeback_client.running_step import RunningStep
from takeback_client.values import duration
from takeback_shared.contracts.steps import reads_input


@command(
    "takeback plan step 7QK2 -- python3 -B main.py",
    "takeback plan step 7QK2 -- sh -c 'date > built.txt'",
    "takeback plan step 7QK2 --tty -- git add -p",
    "takeback plan step 7QK2 --step examples/note-step.yaml",
)
@options.plan_argument
@options.command_argument
@options.step_option
@click.option("--name", default="", help="A short name for the decision.")
@options.resource_option
@click.option("--confidence", type=click.FloatRange(0, 1), metavar="0..1", help="How sure you are, for the gates.")
@click.option("--rationale", default="", help="Why, for the record.")
@options.network_option
@options.allow_host_option
@options.env_option
@options.secret_option
@click.option("--stdin", is_flag=True, help="Give it this command's standard input.")
@click.option("--tty", is_flag=True, help="Give it a terminal, as an editor or a debugger needs.")
@click.option("--background", is_flag=True, help="In a live plan: start it, and leave it running.")
@options.timeout_option
@options.waiting_options
def step(
    invocation: Invocation,
    plan_id: str,
    argv: tuple[str, ...],
    step_file: str | None,
    rationale: str,
    timeout: timedelta | None,
    detach: bool,
    tty: bool,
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
        if tty:
            proposed.terminal.MergeFrom(own_terminal())
            proposed.terminal.SetInParent()
        _check_input(invocation, proposed, detach)
        plan = invocation.client.plan(plan_id)
        say_which_step_comes_first(invocation, plan)
        with showing_new_warnings(invocation, plan):
            result = _run(invocation, plan, proposed, reasoning, detach)
    report_step(invocation, plan, result)
    if invocation.fail_if_waiting and result.decision.status == RUN_STATUS_WAITING:
        return WAITING_STATUS
    return 0 if result.ok or result.decision.status in UNFINISHED_STATUSES else 1


def _check_input(invocation: Invocation, proposed: Step, detach: bool) -> None:
    if proposed.stdin and proposed.background:
        raise click.UsageError("A step in the background cannot read this command's input. Leave out --stdin.")
    if _is_interactive(proposed) and detach:
        raise click.UsageError("With --detach, nothing would give the step its input. Leave out --stdin and --tty.")
    if _is_interactive(proposed) and proposed.HasField("terminal") and invocation.wants_json:
        raise click.UsageError("--tty needs standard output for the terminal. Leave out --format json.")


def _is_interactive(proposed: Step) -> bool:
    return reads_input(proposed) and not proposed.background


def _run(invocation: Invocation, plan: Plan, proposed: Step, reasoning: Reasoning, detach: bool) -> StepResult:
    """Unless JSON is wanted, it prints the step's output."""
    is_followed = proposed.HasField("shell") and not detach and not invocation.wants_json
    if not is_followed and not _is_interactive(proposed):
        result = with_progress(
            invocation, "Running", lambda: plan.step(proposed, reasoning=reasoning, detach=detach), plan
        )
        if not invocation.wants_json:
            invocation.out.block(result.output)
            invocation.out.stream.flush()
        return result
    running = with_progress(invocation, "Waiting for its turn", lambda: plan.start(proposed, reasoning=reasoning))
    try:
        if _is_interactive(proposed):
            _attach(invocation, running, proposed)
        else:
            _follow(invocation, plan, running)
    except KeyboardInterrupt:
        invocation.suggest(*commands_for_process(running.decision_id))
        raise
    result = running.wait()
    plan.latest = result.plan
    return result


def _follow(invocation: Invocation, plan: Plan, running: RunningStep) -> None:
    """Progress is shown until there is output to show instead."""
    pieces = running.output()
    first = with_progress(invocation, f"Running {running.name}", lambda: next(pieces, b""), plan)
    show_as_text(invocation.out, itertools.chain([first], pieces))


def _attach(invocation: Invocation, running: RunningStep, proposed: Step) -> None:
    if not wait_until_started(invocation, running):
        return
    with attached(running, proposed):
        if proposed.HasField("terminal"):
            OutputRelay(has_terminal=True).pass_all(running)
        elif invocation.wants_json:
            running.wait()
        else:
            show_as_text(invocation.out, running.output())
