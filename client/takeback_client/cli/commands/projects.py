"""`takeback project`."""

from __future__ import annotations

from typing import Any

import click

from takeback_client.cli import completion, options
from takeback_client.cli.session import Session, command
from takeback_client.cli.views.definitions import report_definition, report_removal
from takeback_client.values import as_json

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
@options.update_option
def create(
    session: Session, name: str, resources: tuple[str, ...], more_resources: tuple[str, ...], **settings: Any
) -> None:
    """Name a set of resources."""
    project = session.client.projects.create(name, resources + more_resources, **settings)
    session.report(as_json(project), f"Stored the project {project.name}, with {', '.join(project.resources)}.")
    session.hint((f"plan use ACTION {name}", "run an action on it"), (f"plan open {name}", "drive a plan yourself"))


@command("takeback project list")
def list_projects(session: Session) -> None:
    """List projects."""
    session.report_list(
        session.client.projects.list(),
        ("name", "resources", "profile"),
        lambda project: [project.name, ", ".join(project.resources), project.automation_profile],
        "There are no projects. Make one with `takeback project create`.",
    )


@command("takeback project show shop")
@name_argument
def show(session: Session, name: str) -> None:
    """Show a project."""
    report_definition(session, session.client.projects.get(name))


@command("takeback project remove shop")
@name_argument
def remove(session: Session, name: str) -> None:
    """Delete a project and its own rules."""
    session.client.projects.remove(name)
    report_removal(session, "project", name)
