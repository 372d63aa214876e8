"""What `do`, `agent` and `shell` share: the plan that they work in, and how their step meets this terminal."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

import click

from takeback.plan.v1.decision_pb2 import Decision
from takeback_client import steps
from takeback_client.cli.attach import has_input, is_on_terminal, own_terminal
from takeback_client.cli.current_plan import CONFIG_NAME, CurrentPlan, NewPlan, find_current_plan, top_for_new_plan
from takeback_client.cli.folder_database import GivenDatabase
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.newer_files import NewerFileSearch
from takeback_client.environment import callers_environment
from takeback_client.plans import Plan
from takeback_client.presentation.plans import rehearsed_resources
from takeback_client.resources import is_database
from takeback_client.running_step import StepHandle
from takeback_shared.ids import short_id
from takeback_shared.paths import path_in_message

NOT_THE_COMMANDS_DOING = 125
_CANNOT_START = 126


def current_or_new_plan(invocation: Invocation, new: NewPlan) -> CurrentPlan:
    current = find_current_plan(invocation.client)
    if current is None or not current.plan.latest.base_checkpoint_id:
        from takeback_client.cli.starting import start_plan  # Imported late: most commands find one.

        current = start_plan(invocation, current.top if current else top_for_new_plan(), new)
    elif new.read_only or new.exclude:
        raise click.UsageError(
            "--read-only and --exclude are for a new plan. Run `takeback apply` or `takeback discard` first."
        )
    if new.database:  # Another terminal may have started the plan.
        _require_database(current.plan, new.database)
    return current


def _require_database(plan: Plan, database: GivenDatabase) -> None:
    """A script may name the same one in each of its commands."""
    if not any(database.is_rehearsed_by(each) for each in plan.definition().resources if is_database(each)):
        has = "another database, or another kind of copy" if rehearsed_resources(plan.latest) else "no database"
        raise click.UsageError(
            f"The open plan {short_id(plan.plan_id)} has {has}, and --database is for a new plan. "
            "Run `takeback apply` or `takeback discard` first."
        )


def subfolder(top: Path) -> str:
    return "/".join(Path.cwd().relative_to(top).parts)


def changed_variables(plan: Plan) -> dict[str, str]:
    """Those in which this terminal differs from the one that started the plan, as after activating an environment."""
    resources = plan.definition().resources
    at_start = {name: value for each in reversed(resources) for name, value in each.environment.variables.items()}
    now = callers_environment("host").variables
    return {name: value for name, value in now.items() if value != at_start.get(name) and name != "HOME"}


def own_streams(invocation: Invocation) -> steps.Options:
    """A terminal like this process's, or else pipes."""
    if is_on_terminal() and not invocation.wants_json:
        return {"terminal": own_terminal()}
    return {"stdin": has_input(), "separate_errors": not os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())}


def asks_before_each_step(plan: Plan) -> bool:
    gates = plan.latest.effective_profile_snapshot.gates
    return not gates.HasField("decision") or gates.decision >= 1


def approve_what_was_typed(plan: Plan, running: StepHandle) -> None:
    if not asks_before_each_step(plan):
        running.approve_side_effects("It was typed as a flag.")


def report_missing_folder(invocation: Invocation, decision: Decision) -> bool:
    """Whether that is why it failed. The sandbox starts each command through a shell, which changes folder first."""
    if decision.exit_code != _CANNOT_START or not re.match(rb"/bin/sh: .*\bcd: ", decision.output):
        return False
    invocation.notes.error(
        f"The plan has no folder {path_in_message(decision.step.folder)}. If you made it after the plan began, "
        "run `takeback plan rebase .`"
    )
    return True


def warn_of_newer_files(invocation: Invocation, current: CurrentPlan, search: NewerFileSearch) -> None:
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
