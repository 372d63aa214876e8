"""`takeback resource`."""

from __future__ import annotations

from typing import Any

import click

from takeback.sandbox.v1.resource_pb2 import Resource, ResourceKind
from takeback.type.v1.workspace_pb2 import Strategy
from takeback_client.cli import completion, options
from takeback_client.cli.progress import working
from takeback_client.cli.session import Session, command
from takeback_client.cli.views.definitions import report_definition, report_removal
from takeback_client.values import as_json, word

name_argument = click.argument("name", shell_complete=completion.resources)


@command(
    "takeback resource add app ./app --exclude node_modules", "takeback resource add db postgresql://localhost/shop"
)
@click.argument("name")
@click.argument("location", type=click.Path(readable=False))
@options.strategy_option
@options.exclude_option
@options.read_only_option
@options.update_option
def add(session: Session, name: str, location: str, **settings: Any) -> None:
    """Register a folder, a repository or a database.

    LOCATION is a folder, a git URL, postgresql://… or sqlite:///….
    """
    resource = working(session, "Checking it", lambda: session.client.resources.add(name, location, **settings))
    kind = word(ResourceKind, resource.kind)
    session.report(as_json(resource), f"Registered the resource {resource.name} ({kind}) at {resource.location}.")
    session.hint((f"project create NAME --resource {name}", "let plans use it"))


@command("takeback resource list")
def list_resources(session: Session) -> None:
    """List resources."""

    def row(each: Resource) -> list[str]:
        return [each.name, word(ResourceKind, each.kind), word(Strategy, each.strategy) or "auto", each.location]

    empty = "There are no resources. Add one with `takeback resource add`."
    session.report_list(session.client.resources.list(), ("name", "kind", "strategy", "location"), row, empty)


@command("takeback resource show app")
@name_argument
def show(session: Session, name: str) -> None:
    """Show a resource."""
    report_definition(session, session.client.resources.get(name))


@command("takeback resource remove app")
@name_argument
def remove(session: Session, name: str) -> None:
    """Forget a resource. Its data is untouched."""
    session.client.resources.remove(name)
    report_removal(session, "resource", name)
