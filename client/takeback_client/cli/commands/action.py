"""`takeback action`."""

from __future__ import annotations

import click

from takeback.plan.v1.action_pb2 import Action, ActorType
from takeback_client.cli import completion, options
from takeback_client.cli.file_inputs import action_file
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.screen import NextCommand
from takeback_client.cli.views.definitions import (
    about_to_be_replaced,
    report_definition,
    report_removal,
    warn_of_dropped_keys,
)
from takeback_client.json_form import as_json
from takeback_client.presentation.text import fit_line
from takeback_client.presentation.words import counted
from takeback_shared.enums import enum_word

name_argument = click.argument("name", shell_complete=completion.actions)


@command("takeback action create --config examples/rename-module.yaml")
@options.config_option
@options.update_option
def create(invocation: Invocation, file: str, update: bool) -> None:
    """Store an action from a file."""
    with action_file(file) as given:
        earlier = about_to_be_replaced(invocation.client.actions.get, given.name) if update else None
        action = invocation.client.actions.create(given, update=update)
    invocation.report(as_json(action), f"Stored the action {action.name}.")
    warn_of_dropped_keys(invocation, earlier, action)
    needed = "".join(f" --arg {argument.name}=VALUE" for argument in action.arguments if argument.required)
    invocation.suggest(NextCommand(f"plan use {action.name} PROJECT{needed}", "make a plan from it"))


@command("takeback action list")
def list_actions(invocation: Invocation) -> None:
    """List actions."""

    def row(action: Action) -> list[str]:
        work = counted(len(action.steps), "step") if action.steps else enum_word(ActorType, action.actor.type)
        return [action.name, work, ", ".join(each.name for each in action.arguments), fit_line(action.description, 60)]

    empty = "There are no actions. Store one with `takeback action create`."
    invocation.report_list(invocation.client.actions.list(), ("name", "work", "arguments", "description"), row, empty)


@command("takeback action show rename-module")
@name_argument
def show(invocation: Invocation, name: str) -> None:
    """Show an action."""
    report_definition(invocation, invocation.client.actions.get(name))


@command("takeback action remove rename-module")
@name_argument
def remove(invocation: Invocation, name: str) -> None:
    """Delete an action."""
    invocation.client.actions.remove(name)
    report_removal(invocation, "action", name)
