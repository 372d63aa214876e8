"""`takeback run`: from an action file and a folder to a diff, in one command."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import ExitStack
from typing import Any

import click

from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.plan_pb2 import PHASE_STRATEGIZE
from takeback_client.cli import options
from takeback_client.cli.progress import working
from takeback_client.cli.session import Session, command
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
@options.detach_option
def run(
    session: Session,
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
    from takeback_client.files import formats, reading

    client = session.client
    with reading.Source(formats.Action, file) as action, ExitStack() as undo:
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
    working(session, "Starting", lambda: _drive(plan, detach), plan, list_steps=True)
    if not session.wants_json and not detach:
        session.notes.line()
        if plan.state == "complete":
            show_patch(session.out, session.notes, plan.diff(), include_ignored=False, raw=False)
            session.out.line()
    return report_plan(session, plan)


def _register_folder(client: Client, folder: str, settings: dict[str, Any], undo: ExitStack) -> str:
    """The name is the folder's own, in a namespace made from its path, so that two folders never share one."""
    location = folder if is_remote(folder) or not folder else os.path.realpath(os.path.expanduser(folder))
    base = location.rstrip("/").rpartition("/")[2]
    base = base.partition("#")[0].removesuffix(".git") if is_remote(folder) else base
    label = re.sub("[^A-Za-z0-9._-]+", "-", base).lstrip("._-")[:100].rstrip("-") or "folder"
    name = f"run-{hashlib.sha256(os.fsencode(location)).hexdigest()[:8]}/{label}"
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
    try:
        stored = actions.create(action)
        undo.callback(actions.remove, stored.name)
        return stored.name
    except AlreadyExistsError:
        existing = actions.get(action.name)
    action.name = f"run-{os.urandom(4).hex()}/{short_name(existing.name)}"
    stored = actions.create(action)
    once_frozen.callback(actions.remove, stored.name)
    own_name, stored.name = stored.name, existing.name
    stored.update_time.CopyFrom(existing.update_time)
    return existing.name if stored == existing else own_name


def _drive(plan: Plan, detach: bool) -> None:
    """Passes each gate before the execute phase, and waits for the steps unless `detach`."""
    while plan.phase == "strategize":
        if plan.state in ("waiting", "complete"):
            if not plan.execute(detach=True):
                break
        elif plan.state in ("queued", "processing"):
            events = plan.watch(after=plan.latest.last_event_number, until_settled=True)
            next((event for event in events if event.phase != PHASE_STRATEGIZE), None)
            plan.refresh()
        else:
            break
    if not detach:
        plan.wait()
