"""`takeback do`."""

from __future__ import annotations

import os
import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from takeback.plan.v1.decision_pb2 import RUN_STATUS_FAILED, RUN_STATUS_SUCCEEDED, RUN_STATUS_WAITING, Decision
from takeback.plan.v1.profile_pb2 import GATE_SIDE_EFFECTS
from takeback.type.v1.step_pb2 import Step
from takeback_client import steps
from takeback_client.cli import options
from takeback_client.cli.attach import attached, has_input, is_on_terminal, own_terminal, pass_output, wait_for_gates
from takeback_client.cli.current_plan import CONFIG_NAME, CurrentPlan, find_current_plan, top_for_new_plan
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.newer_files import NewerFileSearch
from takeback_client.cli.progress import say_which_step_comes_first
from takeback_client.cli.views.plans import WAITING_STATUS, showing_new_warnings
from takeback_client.cli.views.steps import report_step
from takeback_client.decisions import StepResult
from takeback_client.environment import callers_environment
from takeback_client.plans import Plan
from takeback_client.running_step import RunningStep
from takeback_shared.errors import TakebackError
from takeback_shared.paths import path_in_message
from takeback_shared.text import as_typed, one_line

_NOT_THE_COMMANDS_DOING = 125
_CANNOT_START = 126
_LONGEST_TIMEOUT = timedelta(days=30)


@command("takeback do -- sed -i s/double/twice/ util.py main.py", "takeback do --name check -- python3 main.py")
@click.option("--name", default="", help="A short name for the decision, by which other commands find it.")
@click.option("--background", is_flag=True, help="Start it, and leave it running.")
@options.allow_host_option
@options.network_option
@options.env_option
@options.secret_option
@options.timeout_option
@options.read_only_option
@options.exclude_option
@options.fail_if_waiting_option
@click.option("--anywhere", is_flag=True, help="Start a plan even in the home folder, without asking.")
@click.argument("argv", metavar="-- COMMAND [ARG]...", nargs=-1, required=True, type=click.UNPROCESSED)
def do(
    invocation: Invocation,
    argv: tuple[str, ...],
    anywhere: bool,
    read_only: tuple[str, ...],
    exclude: tuple[str, ...],
    **given: Any,
) -> int:
    """Run a command in a sandbox of this folder.

    It is one decision of the current plan, which is started if there is none. Input and output pass through. The exit
    status is the command's own, or 125 if Takeback refused or reverted it, or if it waits for approval. --read-only and
    --exclude count for the plan that it starts.
    """
    invocation.is_short = True
    try:
        current = find_current_plan(invocation.client)
        if current is None or not current.plan.latest.base_checkpoint_id:
            from takeback_client.cli.starting import NewPlan, start_plan  # Imported late: most commands find one.

            top = current.top if current else top_for_new_plan()
            current = start_plan(invocation, top, NewPlan(one_line(as_typed(argv)), read_only, exclude, anywhere))
        elif read_only or exclude:
            raise click.UsageError(
                "--read-only and --exclude are for a new plan. Run `takeback apply` or `takeback discard` first."
            )
        return _do(invocation, current, argv, given)
    except TakebackError as error:
        invocation.fail(error)
        return _NOT_THE_COMMANDS_DOING


# Whatever follows the command's name is the command's.
do.allow_interspersed_args = False


def _do(invocation: Invocation, current: CurrentPlan, argv: tuple[str, ...], given: dict[str, Any]) -> int:
    plan = current.plan
    step = _step(invocation, current, argv, given)
    say_which_step_comes_first(invocation, plan)
    with showing_new_warnings(invocation, plan):
        running = _start(invocation, plan, step)
        search = NewerFileSearch(current.top, plan.latest)
        result = _follow(invocation, running, step)
        plan.latest = result.plan
    report_step(invocation, plan, result)
    if _found_no_folder(result.decision):
        invocation.notes.error(
            f"The plan has no folder {path_in_message(step.folder)}. If you made it after the plan began, "
            "run `takeback plan rebase .`"
        )
        return _NOT_THE_COMMANDS_DOING
    if current.has_older_rules():
        invocation.notes.warning(
            f"{CONFIG_NAME} has changed, and this plan keeps the rules that it began with. "
            "The next one gets the new ones, after `takeback apply` or `takeback discard`."
        )
    if newer := search.result():
        invocation.notes.warning(
            f"{path_in_message(newer)} has changed in the real folder since the plan began, and commands do not see "
            "that. To bring it in, run `takeback plan rebase .`"
        )
    if invocation.fail_if_waiting and result.decision.status == RUN_STATUS_WAITING:
        return WAITING_STATUS
    has_run = result.decision.status in (RUN_STATUS_SUCCEEDED, RUN_STATUS_FAILED) and not result.decision.run.restored
    return result.decision.exit_code if has_run else _NOT_THE_COMMANDS_DOING


def _found_no_folder(decision: Decision) -> bool:
    """The sandbox starts each command through a shell, which changes to its folder first."""
    return decision.exit_code == _CANNOT_START and re.match(rb"/bin/sh: .*\bcd: ", decision.output) is not None


def _step(invocation: Invocation, current: CurrentPlan, argv: tuple[str, ...], given: dict[str, Any]) -> Step:
    subfolder = Path.cwd().relative_to(current.top)
    step_options: Any = {
        **given,
        "env": _changed_variables(current.plan) | given["env"],
        "timeout": given["timeout"] or _LONGEST_TIMEOUT,
    }
    step = steps.shell(argv, folder="/".join(subfolder.parts), confidence=1, **step_options)
    if step.background or _asks_before_each_step(current.plan):  # Then this process is gone by the time that it runs.
        return step
    if is_on_terminal() and not invocation.wants_json:
        step.terminal.MergeFrom(own_terminal())
        step.terminal.SetInParent()
    else:
        step.stdin = has_input()
        step.separate_errors = not os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    return step


def _changed_variables(plan: Plan) -> dict[str, str]:
    """Those in which this terminal differs from the one that started the plan, as after activating an environment."""
    at_start = plan.definition().resources[0].environment.variables
    now = callers_environment("host").variables
    return {name: value for name, value in now.items() if value != at_start.get(name) and name != "HOME"}


def _asks_before_each_step(plan: Plan) -> bool:
    gates = plan.latest.effective_profile_snapshot.gates
    return not gates.HasField("decision") or gates.decision >= 1


def _start(invocation: Invocation, plan: Plan, step: Step) -> RunningStep:
    running = plan.start(step)
    if (step.allow_hosts or step.network) and not _asks_before_each_step(plan):
        decision = wait_for_gates(invocation.client, running.decision_id)
        if decision.status == RUN_STATUS_WAITING and decision.run.gate == GATE_SIDE_EFFECTS:
            invocation.client.decisions.approve(running.decision_id, comment="It was typed as a flag.", detach=True)
    return running


def _follow(invocation: Invocation, running: RunningStep, step: Step) -> StepResult:
    with attached(running, step):
        if not invocation.wants_json:
            pass_output(running, has_terminal=step.HasField("terminal"))
        return running.wait()
