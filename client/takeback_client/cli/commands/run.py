"""`takeback run`: from an action file and a folder to a diff, in one command."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import click

from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.plan_pb2 import PHASE_STRATEGIZE
from takeback_client.cli import options
from takeback_client.cli.file_inputs import action_file
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.own_names import own_name, require_may_register, team_of
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.diffs import show_patch
from takeback_client.cli.views.plans import report_plan
from takeback_client.cli.views.runs import FolderRun, count_changes, report_runs, show_runs
from takeback_client.client import Client
from takeback_client.locations import is_remote, name_for
from takeback_client.plans import Plan
from takeback_client.presentation.words import counted
from takeback_shared.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError, TakebackError
from takeback_shared.ids import short_name
from takeback_shared.reasons import Reason


@command("takeback run examples/rename-module.yaml ./app --arg new_name=helpers")
@click.argument("file", type=options.FILE)
@click.argument("folder", type=click.Path(readable=False), default=".")
@click.argument("more_folders", metavar="[FOLDER]...", type=click.Path(readable=False), nargs=-1)
@options.arg_option
@options.strategy_option
@options.profile_option
@options.exclude_option
@options.read_only_option
@options.allow_host_option
@options.environment_option
@options.image_option
@options.image_secret_option
@options.credential_option
@options.waiting_options
def run(
    invocation: Invocation,
    file: str,
    folder: str,
    more_folders: tuple[str, ...],
    arguments: dict[str, str],
    automation_profile: str,
    detach: bool,
    **settings: Any,
) -> int:
    """Run an action file on a folder, and show the diff.

    It registers both, passes the two phase gates in your name, and always stops before Apply. FOLDER is the present
    folder unless given. Several folders get a plan each, side by side, and one table.
    """
    client = invocation.client

    def make_plan(action: Action, folder: str) -> Plan:
        """If that fails, nothing that it has registered stays."""
        require_may_register(client)
        with ExitStack() as undo:
            project = _register_folder(client, folder, settings, undo)
            with ExitStack() as once_frozen:
                plan = client.use_action(
                    _register_action(client, copy.deepcopy(action), undo, once_frozen),
                    project,
                    arguments=arguments,
                    automation_profile=automation_profile,
                    strategy=settings["strategy"],
                    hold_apply=True,
                    detach=True,
                )
            undo.pop_all()
        return plan

    if more_folders:
        return _run_on_each(invocation, file, [folder, *more_folders], make_plan, detach)
    with action_file(file) as action:
        plan = make_plan(action, folder)
    with_progress(invocation, "Starting", lambda: _pass_phase_gates(plan, detach), plan, list_steps=True)
    if not invocation.wants_json and not detach:
        invocation.notes.line()
        if plan.state == "complete":
            show_patch(invocation.out, invocation.notes, plan.diff(), include_ignored=False, raw=False)
            invocation.out.line()
    return report_plan(invocation, plan)


def _run_on_each(
    invocation: Invocation, file: str, folders: Sequence[str], make_plan: Callable[[Action, str], Plan], detach: bool
) -> int:
    by_location: dict[str, FolderRun] = {}
    for folder in folders:
        run = FolderRun(folder)
        first = by_location.setdefault(_location_of(folder), run)
        if first is not run:
            invocation.notes.warning(f"{folder} is the same folder as {first.folder}, so it gets no plan of its own.")
    runs = list(by_location.values())
    try:
        with action_file(file) as action:
            _make_plans(runs, partial(make_plan, action))
        # Every plan is set going before any is waited for.
        _with_each(invocation, "Starting", runs, _pass_first_gate)
        _with_each(invocation, "Starting", runs, lambda _, plan: _pass_phase_gates(plan, detach=True))
        if not detach:
            _with_each(invocation, "Running", runs, _wait_and_count)
    except KeyboardInterrupt:
        show_runs(invocation.notes, runs)
        raise
    return report_runs(invocation, runs)


def _make_plans(runs: Sequence[FolderRun], make_plan: Callable[[str], Plan]) -> None:
    """A refusal that is the same for every folder is about the action or the options, and is raised."""
    for run in runs:
        try:
            run.plan = make_plan(run.folder)
        except TakebackError as refusal:
            run.refusal = refusal
        except UnicodeEncodeError:
            run.refusal = InvalidArgumentError(Reason.NOT_UTF8, "A name or a value is not valid UTF-8. Change it.")
    refusals = [run.refusal for run in runs if run.refusal]
    if len(refusals) == len(runs) > 1 and len({refusal.message for refusal in refusals}) == 1:
        raise refusals[0]


def _with_each(
    invocation: Invocation, verb: str, runs: Sequence[FolderRun], work: Callable[[FolderRun, Plan], None]
) -> None:
    def work_on_all() -> None:
        for run in runs:
            if run.plan and not run.refusal:
                try:
                    work(run, run.plan)
                except TakebackError as refusal:
                    if refusal.reason == Reason.CLIENT_CLOSED:  # By Ctrl-C.
                        raise
                    run.refusal = refusal

    with_progress(invocation, f"{verb} {counted(sum(bool(run.plan) for run in runs), 'plan')}", work_on_all)


def _pass_first_gate(_run: FolderRun, plan: Plan) -> None:
    if plan.refresh().phase == "strategize" and plan.state == "waiting":
        plan.execute(detach=True)


def _wait_and_count(run: FolderRun, plan: Plan) -> None:
    if plan.wait().state == "complete":
        run.changes = count_changes(plan)


def _location_of(folder: str) -> str:
    if folder and not is_remote(folder):
        return os.path.realpath(os.path.expanduser(folder))
    return folder


def _register_folder(client: Client, folder: str, settings: dict[str, Any], undo: ExitStack) -> str:
    """Registers it as a resource and as a project, and returns the name of both."""
    location = _location_of(folder)
    name = own_name(client, name_for(location, prefix="run"))
    if settings["environment"] == "host":  # It keeps the path by which the user reaches the folder.
        location = folder
    try:
        client.projects.get(name)
    except NotFoundError:
        client.resources.add(name, location, update=True, **settings)
        undo.callback(client.resources.remove, name)
        client.projects.create(name, [name], update=True)
        undo.callback(client.projects.remove, name)
    else:
        # The project stays as it is, with any rules and profile that it was given since.
        client.resources.add(name, location, update=True, **settings)
    return name


def _register_action(client: Client, action: Action, undo: ExitStack, once_frozen: ExitStack) -> str:
    """A stored action that differs is never overwritten: the file then runs under a name of its own."""
    actions = client.actions
    if team := team_of(client):
        action.name = f"{team}/{short_name(action.name)}"
    try:
        stored = actions.create(action)
        undo.callback(actions.remove, stored.name)
        return stored.name
    except AlreadyExistsError:
        existing = actions.get(action.name)
    action.name = own_name(client, f"run-{os.urandom(4).hex()}/{short_name(existing.name)}")
    stored = actions.create(action)
    once_frozen.callback(actions.remove, stored.name)
    return existing.name if _is_same_action(stored, existing) else stored.name


def _is_same_action(first: Action, second: Action) -> bool:
    """Apart from its name, and when it was stored."""
    renamed = copy.deepcopy(first)
    renamed.name = second.name
    renamed.update_time.CopyFrom(second.update_time)
    return renamed == second


def _pass_phase_gates(plan: Plan, detach: bool) -> None:
    """Passes each gate before the execute phase, and waits for the steps unless `detach`."""
    while plan.phase == "strategize":
        if plan.state in ("waiting", "complete"):
            if not plan.execute(detach=True):
                break
        elif plan.state in ("queued", "processing"):
            for event in plan.watch(after=plan.latest.last_event_number, until_settled=True):
                if event.phase != PHASE_STRATEGIZE:
                    break
            plan.refresh()
        else:
            break
    if not detach:
        plan.wait()
