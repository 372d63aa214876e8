"""`takeback do`."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import click

from takeback.plan.v1.decision_pb2 import RUN_STATUS_FAILED, RUN_STATUS_SUCCEEDED, RUN_STATUS_WAITING
from takeback.type.v1.step_pb2 import Step
from takeback_client import steps
from takeback_client.cli import options, short_steps
from takeback_client.cli.attach import OutputRelay, attached
from takeback_client.cli.current_plan import CurrentPlan, NewPlan
from takeback_client.cli.folder_database import given_database
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.newer_files import NewerFileSearch
from takeback_client.cli.progress import say_which_step_comes_first
from takeback_client.cli.short_steps import NOT_THE_COMMANDS_DOING
from takeback_client.cli.views.plans import WAITING_STATUS, showing_new_warnings
from takeback_client.cli.views.steps import report_step
from takeback_client.decisions import StepResult
from takeback_client.running_step import RunningStep
from takeback_shared.errors import TakebackError
from takeback_shared.text import as_typed, one_line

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
@options.database_options
@options.fail_if_waiting_option
@options.anywhere_option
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
    --exclude count for the plan that it starts, and --database for later ones too.
    """
    invocation.is_short = True
    database = given_database(given.pop("database"), given.pop("seed_from"), given.pop("schema_only"))
    try:
        new = NewPlan(one_line(as_typed(argv)), read_only, exclude, anywhere, database)
        current = short_steps.current_or_new_plan(invocation, new)
        return _do(invocation, current, argv, given)
    except TakebackError as error:
        invocation.fail(error)
        return NOT_THE_COMMANDS_DOING


# Whatever follows the command's name is the command's.
do.allow_interspersed_args = False


def _do(invocation: Invocation, current: CurrentPlan, argv: tuple[str, ...], given: dict[str, Any]) -> int:
    plan = current.plan
    step = _step(invocation, current, argv, given)
    say_which_step_comes_first(invocation, plan)
    with showing_new_warnings(invocation, plan):
        running = plan.start(step)
        if step.allow_hosts or step.network:
            short_steps.approve_what_was_typed(plan, running)
        search = NewerFileSearch(current.top, plan.latest)
        result = _follow(invocation, running, step)
        plan.latest = result.plan
    report_step(invocation, plan, result)
    if short_steps.report_missing_folder(invocation, result.decision):
        return NOT_THE_COMMANDS_DOING
    short_steps.warn_of_newer_files(invocation, current, search)
    if invocation.fail_if_waiting and result.decision.status == RUN_STATUS_WAITING:
        return WAITING_STATUS
    has_run = result.decision.status in (RUN_STATUS_SUCCEEDED, RUN_STATUS_FAILED) and not result.decision.run.restored
    return result.decision.exit_code if has_run else NOT_THE_COMMANDS_DOING


def _step(invocation: Invocation, current: CurrentPlan, argv: tuple[str, ...], given: dict[str, Any]) -> Step:
    step_options: Any = {
        **given,
        "env": short_steps.changed_variables(current.plan) | given["env"],
        "timeout": given["timeout"] or _LONGEST_TIMEOUT,
    }
    runs_after_this_process = given["background"] or short_steps.asks_before_each_step(current.plan)
    if not runs_after_this_process:
        step_options |= short_steps.own_streams(invocation)
    return steps.shell(argv, folder=short_steps.subfolder(current.top), confidence=1, **step_options)


def _follow(invocation: Invocation, running: RunningStep, step: Step) -> StepResult:
    with attached(running, step):
        if not invocation.wants_json:
            OutputRelay(has_terminal=step.HasField("terminal")).pass_all(running)
        return running.wait()
