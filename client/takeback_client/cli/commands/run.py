"""`takeback run`: from an action file and a folder to a diff, in one command."""

from __future__ import annotations

import copy
import hashlib
import os
import re
from contextlib import ExitStack
from typing import Any

import click

from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.plan_pb2 import PHASE_STRATEGIZE
from takeback_client.cli import options
from takeback_client.cli.file_inputs import action_file
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.diffs import show_patch
from takeback_client.cli.views.plans import report_plan
from takeback_client.client import Client
from takeback_client.locations import is_remote
from takeback_client.plans import Plan
from takeback_shared.errors import AlreadyExistsError, NotFoundError
from takeback_shared.ids import short_name


@command("takeback run examples/rename-module.yaml ./app --arg new_name=helpers")
@click.argument("file", type=options.FILE)
@click.argument("folder", type=click.Path(readable=False), default=".")
@options.arg_option
@options.strategy_option
@options.profile_option
@options.exclude_option
@options.read_only_option
@options.allow_host_option
@options.environment_option
@options.detach_option
def run(
    invocation: Invocation,
    file: str,
    folder: str,
    arguments: dict[str, str],
    automation_profile: str,
    detach: bool,
    **settings: Any,
) -> int:
    """Run an action file on a folder, and show the diff.

    It registers both, passes the two phase gates in your name, and always stops before Apply. FOLDER is the present
    folder unless given.
    """
    client = invocation.client
    with action_file(file) as action, ExitStack() as undo:
        project = _register_folder(client, folder, settings, undo)
        with ExitStack() as once_frozen:
            plan = client.use_action(
                _register_action(client, action, undo, once_frozen),
                project,
                arguments=arguments,
                automation_profile=automation_profile,
                strategy=settings["strategy"],
                hold_apply=True,
                detach=True,
            )
        undo.pop_all()
    with_progress(invocation, "Starting", lambda: _pass_phase_gates(plan, detach), plan, list_steps=True)
    if not invocation.wants_json and not detach:
        invocation.notes.line()
        if plan.state == "complete":
            show_patch(invocation.out, invocation.notes, plan.diff(), include_ignored=False, raw=False)
            invocation.out.line()
    return report_plan(invocation, plan)


def _register_folder(client: Client, folder: str, settings: dict[str, Any], undo: ExitStack) -> str:
    """Registers it as a resource and as a project, and returns the name of both."""
    location = folder
    if folder and not is_remote(folder):
        location = os.path.realpath(os.path.expanduser(folder))
    name = _name_for(location)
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


def _name_for(location: str) -> str:
    """The folder's own name, in a namespace made from its path, so that two folders never share one."""
    last_part = location.rstrip("/").rpartition("/")[2]
    if is_remote(location):
        last_part = last_part.partition("#")[0].removesuffix(".git")
    label = re.sub("[^A-Za-z0-9._-]+", "-", last_part).lstrip("._-")
    label = label[:100].rstrip("-") or "folder"
    digest = hashlib.sha256(os.fsencode(location)).hexdigest()
    return f"run-{digest[:8]}/{label}"


def _register_action(client: Client, action: Action, undo: ExitStack, once_frozen: ExitStack) -> str:
    """A stored action that differs is never overwritten: the file then runs under a name of its own."""
    actions = client.actions
    try:
        stored = actions.create(action)
        undo.callback(actions.remove, stored.name)
        return stored.name
    except AlreadyExistsError:
        existing = actions.get(action.name)
    action.name = f"run-{os.urandom(4).hex()}/{short_name(existing.name)}"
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
