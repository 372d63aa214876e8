"""`takeback project`."""

from __future__ import annotations

from typing import Any

import click

from takeback_client.cli import completion, options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.screen import NextCommand
from takeback_client.cli.views.definitions import report_definition, report_removal
from takeback_client.json_form import as_json

name_argument = click.argument("name", shell_complete=completion.projects)


@command("takeback project create shop --resource app --resource db")
@click.argument("name")
@click.argument("more_resources", metavar="", nargs=-1)
@click.option(
    "--resource",
    "resources",
    metavar="NAME...",
    multiple=True,
    required=True,
    shell_complete=completion.resources,
    help="Its resources.",
)
@options.profile_option
@click.option(
    "--allowed-profile", "allowed_profiles", metavar="P", multiple=True, help="Let its plans have only these profiles."
)
@click.option("--description", default="", help="What it is.")
@click.option(
    "--independent-approval", is_flag=True, help="Have someone other than a plan's proposers approve and apply it."
)
@options.update_option
def create(
    invocation: Invocation, name: str, resources: tuple[str, ...], more_resources: tuple[str, ...], **settings: Any
) -> None:
    """Name a set of resources."""
    project = invocation.client.projects.create(name, resources + more_resources, **settings)
    invocation.report(as_json(project), f"Stored the project {project.name}, with {', '.join(project.resources)}.")
    invocation.suggest(
        NextCommand(f"plan use ACTION {name}", "run an action on it"),
        NextCommand(f"plan open {name}", "drive a plan yourself"),
    )


@command("takeback project list")
def list_projects(invocation: Invocation) -> None:
    """List projects."""
    invocation.report_list(
        invocation.client.projects.list(),
        ("name", "resources", "profile"),
        lambda project: [project.name, ", ".join(project.resources), project.automation_profile],
        "There are no projects. Make one with `takeback project create`.",
    )


@command("takeback project show shop")
@name_argument
def show(invocation: Invocation, name: str) -> None:
    """Show a project."""
    report_definition(invocation, invocation.client.projects.get(name))


@command("takeback project remove shop")
@name_argument
def remove(invocation: Invocation, name: str) -> None:
    """Delete a project and its own rules."""
    invocation.client.projects.remove(name)
    report_removal(invocation, "project", name)
