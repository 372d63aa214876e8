"""`takeback project`."""

from __future__ import annotations

import shlex
from typing import Any

import click

from takeback.plan.v1.project_pb2 import Project
from takeback_client.cli import completion, options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.screen import NextCommand
from takeback_client.cli.views.definitions import (
    about_to_be_replaced,
    report_definition,
    report_removal,
    warn_of_dropped_options,
)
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
    "--independent-approval/--no-independent-approval",
    default=None,
    help="Have someone other than a plan's proposers approve and apply it. With neither, --update keeps what it had.",
)
@options.update_option
def create(
    invocation: Invocation, name: str, resources: tuple[str, ...], more_resources: tuple[str, ...], **settings: Any
) -> None:
    """Name a set of resources."""
    earlier = about_to_be_replaced(invocation.client.projects.get, name) if settings["update"] else None
    project = invocation.client.projects.create(name, resources + more_resources, **settings)
    invocation.report(as_json(project), f"Stored the project {project.name}, with {', '.join(project.resources)}.")
    if earlier is not None:
        warn_of_dropped_options(invocation, _dropped_options(earlier, project))
    invocation.suggest(
        NextCommand(f"plan use ACTION {name}", "run an action on it"),
        NextCommand(f"plan open {name}", "drive a plan yourself"),
    )


def _dropped_options(earlier: Project, stored: Project) -> list[str]:
    """As they would be typed. A setting that was given a new value has not been dropped."""
    pairs = []
    if not stored.automation_profile:
        pairs.append(("--automation-profile", earlier.automation_profile))
    if not stored.allowed_profiles:
        pairs += [("--allowed-profile", profile) for profile in earlier.allowed_profiles]
    if not stored.description:
        pairs.append(("--description", earlier.description))
    return [shlex.join(pair) for pair in pairs if pair[1]]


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
    report_removal(invocation, "project", name, along_with="its own rules")
