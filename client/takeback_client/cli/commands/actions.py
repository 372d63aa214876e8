"""`takeback action`."""

from __future__ import annotations

import click

from takeback.plan.v1.action_pb2 import Action, ActorType
from takeback_client.cli import completion, options
from takeback_client.cli.screen import shorten
from takeback_client.cli.session import Session, command
from takeback_client.cli.views.definitions import report_definition, report_removal
from takeback_client.cli.views.words import count
from takeback_client.values import as_json, word

name_argument = click.argument("name", shell_complete=completion.actions)


@command("takeback action create --config examples/rename-module.yaml")
@options.config_option
@options.update_option
def create(session: Session, file: str, update: bool) -> None:
    """Store an action from a file."""
    from takeback_client.files import formats, reading

    with reading.Source(formats.Action, file) as given:
        action = session.client.actions.create(given, update=update)
    session.report(as_json(action), f"Stored the action {action.name}.")
    needed = "".join(f" --arg {argument.name}=VALUE" for argument in action.arguments if argument.required)
    session.hint((f"plan use {action.name} PROJECT{needed}", "make a plan from it"))


@command("takeback action list")
def list_actions(session: Session) -> None:
    """List actions."""

    def row(action: Action) -> list[str]:
        work = count(len(action.steps), "step") if action.steps else word(ActorType, action.actor.type)
        return [action.name, work, ", ".join(each.name for each in action.arguments), shorten(action.description, 60)]

    empty = "There are no actions. Store one with `takeback action create`."
    session.report_list(session.client.actions.list(), ("name", "work", "arguments", "description"), row, empty)


@command("takeback action show rename-module")
@name_argument
def show(session: Session, name: str) -> None:
    """Show an action."""
    report_definition(session, session.client.actions.get(name))


@command("takeback action remove rename-module")
@name_argument
def remove(session: Session, name: str) -> None:
    """Delete an action."""
    session.client.actions.remove(name)
    report_removal(session, "action", name)
