"""`takeback resource`."""

from __future__ import annotations

import shlex
from typing import Any

import click

from takeback.sandbox.v1.resource_pb2 import Resource, ResourceKind
from takeback.type.v1.environment_pb2 import ENVIRONMENT_KIND_HOST
from takeback.type.v1.workspace_pb2 import Strategy
from takeback_client.cli import completion, options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.screen import NextCommand
from takeback_client.cli.views.definitions import report_definition, report_removal
from takeback_client.json_form import as_json
from takeback_shared.enums import enum_word
from takeback_shared.errors import NotFoundError

name_argument = click.argument("name", shell_complete=completion.resources)


@command(
    "takeback resource add app ./app --exclude node_modules", "takeback resource add db postgresql://localhost/shop"
)
@click.argument("name")
@click.argument("location", type=click.Path(readable=False))
@options.strategy_option
@options.exclude_option
@options.read_only_option
@options.allow_host_option
@options.environment_option
@options.image_option
@options.image_secret_option
@click.option("--credential", metavar="SECRET", default="", help="The secret that logs in to the URL, by its name.")
@options.update_option
def add(invocation: Invocation, name: str, location: str, **settings: Any) -> None:
    """Register a folder, a repository or a database.

    LOCATION is a folder, a git URL, postgresql://… or sqlite:///….
    """
    earlier = _existing(invocation, name) if settings["update"] else None
    resource = with_progress(
        invocation, "Checking it", lambda: invocation.client.resources.add(name, location, **settings)
    )
    kind = enum_word(ResourceKind, resource.kind)
    invocation.report(as_json(resource), f"Registered the resource {resource.name} ({kind}) at {resource.location}.")
    if earlier is None:
        invocation.suggest(NextCommand(f"project create NAME --resource {name}", "let plans use it"))
        return
    dropped = [option for option in _options_of(earlier) if option not in _options_of(resource)]
    if dropped:
        invocation.notes.warning(
            f"--update replaces all of its settings. To keep the earlier ones, add: {' '.join(dropped)}"
        )


def _existing(invocation: Invocation, name: str) -> Resource | None:
    try:
        return invocation.client.resources.get(name)
    except NotFoundError:
        return None


def _options_of(resource: Resource) -> list[str]:
    """As they would be typed."""
    pairs = [("--exclude", glob) for glob in resource.exclude]
    pairs += [("--read-only", folder) for folder in resource.read_only]
    pairs += [("--allow-host", host) for host in resource.allow_hosts]
    if resource.credential:
        pairs.append(("--credential", resource.credential))
    if resource.strategy:
        pairs.append(("--strategy", enum_word(Strategy, resource.strategy)))
    if resource.environment.kind == ENVIRONMENT_KIND_HOST:
        pairs.append(("--environment", "host"))
    image = resource.environment.image
    pairs += [pair for pair in (("--image", image.reference), ("--image-secret", image.secret)) if pair[1]]
    return [shlex.join(pair) for pair in pairs]


@command("takeback resource list")
def list_resources(invocation: Invocation) -> None:
    """List resources."""

    def row(each: Resource) -> list[str]:
        return [
            each.name,
            enum_word(ResourceKind, each.kind),
            enum_word(Strategy, each.strategy) or "auto",
            each.location,
        ]

    empty = "There are no resources. Add one with `takeback resource add`."
    invocation.report_list(invocation.client.resources.list(), ("name", "kind", "strategy", "location"), row, empty)


@command("takeback resource show app")
@name_argument
def show(invocation: Invocation, name: str) -> None:
    """Show a resource."""
    report_definition(invocation, invocation.client.resources.get(name))


@command("takeback resource remove app")
@name_argument
def remove(invocation: Invocation, name: str) -> None:
    """Forget a resource. Its data is untouched."""
    invocation.client.resources.remove(name)
    report_removal(invocation, "resource", name)
