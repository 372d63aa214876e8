"""`takeback plan step`."""

from __future__ import annotations

import itertools
import math
import shlex
import time
from datetime import timedelta
from typing import Any

import click

from takeback.invariant.v1.verdict_pb2 import OUTCOME_PASSED
from takeback.plan.v1.decision_pb2 import RUN_STATUS_PENDING, RUN_STATUS_WAITING, Reasoning
from takeback.plan.v1.profile_pb2 import Gate
from takeback.type.v1.step_pb2 import Step
from takeback_client.cli import options
from takeback_client.cli.attach import own_terminal, sending_input, show_on_terminal
from takeback_client.cli.file_inputs import proposed_step
from takeback_client.cli.hints import failure_with_hint, notice_with_hint, refusal_with_hint
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.live_output import show_as_text
from takeback_client.cli.progress import say_which_step_comes_first, with_progress
from takeback_client.cli.screen import NextCommand
from takeback_client.cli.views.next_commands import next_commands
from takeback_client.cli.views.plans import showing_new_warnings
from takeback_client.cli.views.verdicts import show_verdicts
from takeback_client.decisions import UNFINISHED_STATUSES, StepResult
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.decisions import decision_outcome
from takeback_client.presentation.hosts import contacted_hosts
from takeback_client.presentation.statuses import status_mark
from takeback_client.running_step import RunningStep
from takeback_client.values import duration
from takeback_shared.contracts.hosts import refused
from takeback_shared.contracts.steps import reads_input
from takeback_shared.enums import enum_word
from takeback_shared.ids import short_id

# A shell's exit code for a program that it cannot find.
_COMMAND_NOT_FOUND = 127
_START_POLL_SECONDS = 0.01
_GATE_POLL_SECONDS = 0.2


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
@click.option("--network", is_flag=True, help="Let it use the network, which no rollback undoes.")
@options.allow_host_option
@click.option(
    "--env", metavar="K=V", multiple=True, callback=options.name_value_pairs, help="A variable for the command."
)
@click.option("--secret", "secrets", metavar="NAME", multiple=True, help="Set NAME from TAKEBACK_SECRET_NAME.")
@click.option("--stdin", is_flag=True, help="Give it this command's standard input.")
@click.option("--tty", is_flag=True, help="Give it a terminal, as an editor or a debugger needs.")
@click.option("--background", is_flag=True, help="In a live plan: start it, and leave it running.")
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
    if invocation.wants_json:
        invocation.print_json(as_json(result.decision))
    _show_outcome(invocation, result)
    if result.decision.run.left_running and not result.decision.run.restored:
        invocation.suggest(*_commands_for_process(result.decision_id))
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
            _attach(invocation, running, has_terminal=proposed.HasField("terminal"))
        else:
            _follow(invocation, plan, running)
    except KeyboardInterrupt:
        invocation.suggest(*_commands_for_process(running.decision_id))
        raise
    result = running.wait()
    plan.latest = result.plan
    return result


def _follow(invocation: Invocation, plan: Plan, running: RunningStep) -> None:
    """Progress is shown until there is output to show instead."""
    pieces = running.output()
    first = with_progress(invocation, f"Running {running.name}", lambda: next(pieces, b""), plan)
    show_as_text(invocation.out, itertools.chain([first], pieces))


def _attach(invocation: Invocation, running: RunningStep, *, has_terminal: bool) -> None:
    _wait_until_started(invocation, running.decision_id)
    with sending_input(running, has_terminal=has_terminal):
        if has_terminal:
            show_on_terminal(running)
        elif invocation.wants_json:
            running.wait()
        else:
            show_as_text(invocation.out, running.output())


def _wait_until_started(invocation: Invocation, decision_id: str) -> None:
    """It waits at a gate too, since a step that is approved after its caller has left would get no input."""
    has_told = False
    while True:
        status = invocation.client.decisions.explain(decision_id).decision.status
        if status not in (RUN_STATUS_PENDING, RUN_STATUS_WAITING):
            return
        if status == RUN_STATUS_WAITING and not has_told:
            invocation.notes.line(f"Waiting until someone runs `takeback plan approve {short_id(decision_id)}`.")
            has_told = True
        time.sleep(_GATE_POLL_SECONDS if has_told else _START_POLL_SECONDS)


def _commands_for_process(decision_id: str) -> list[NextCommand]:
    return [
        NextCommand(f"plan output {short_id(decision_id)} --follow", "see what it prints"),
        NextCommand(f"plan stop {short_id(decision_id)}", "end it"),
    ]


def _show_outcome(invocation: Invocation, result: StepResult) -> None:
    decision = result.decision
    run = decision.run
    if not invocation.wants_json:
        invocation.notes.line(
            status_mark(decision.status), f" Decision {short_id(decision.decision_id)}: ", decision_outcome(decision)
        )
        if decision.status == RUN_STATUS_WAITING:
            invocation.notes.line(f"  It has not run, since the {enum_word(Gate, run.gate)} gate asks first.")
        if hosts := contacted_hosts(run):
            invocation.notes.line(f"  It contacted {hosts}.")
        show_verdicts(invocation.notes, (verdict for verdict in run.verdicts if verdict.outcome != OUTCOME_PASSED))
    for notice in run.notices:
        invocation.notes.warning(notice_with_hint(notice))
    for contact in refused(run.hosts):
        invocation.notes.warning(refusal_with_hint(contact))
    if run.output_truncated:
        invocation.notes.warning("The output passed its limit of 1 MiB, so the decision stores only its start and end.")
    if run.error.message:
        invocation.notes.error(failure_with_hint(run.error, decision.plan_id, decision.decision_id))
