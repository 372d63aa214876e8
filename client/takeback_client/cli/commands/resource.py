"""`takeback resource`."""

from __future__ import annotations

import shlex
from typing import Any

import click

from takeback.sandbox.v1.resource_pb2 import RESOURCE_KIND_POSTGRESQL, Resource, ResourceKind
from takeback.type.v1.environment_pb2 import ENVIRONMENT_KIND_HOST
from takeback.type.v1.workspace_pb2 import STRATEGY_REHEARSAL, Strategy
from takeback_client.cli import completion, options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.screen import NextCommand
from takeback_client.cli.views.definitions import (
    about_to_be_replaced,
    report_definition,
    report_removal,
    warn_of_dropped_options,
    warn_of_users,
)
from takeback_client.json_form import as_json
from takeback_client.presentation.copies import copying_notice
from takeback_shared.enums import enum_word
from takeback_shared.errors import InvalidArgumentError, UnavailableError
from takeback_shared.reasons import Reason

name_argument = click.argument("name", shell_complete=completion.resources)


@command(
    "takeback resource add app ./app --exclude node_modules",
    "takeback resource add db postgresql://localhost/shop",
    "takeback resource add db postgresql://localhost/shop --strategy rehearsal --update",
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
@options.credential_option
@options.seed_from_option
@options.schema_only_option
@options.update_option
def add(invocation: Invocation, name: str, location: str, **settings: Any) -> None:
    """Register a folder, a repository or a database.

    LOCATION is a folder, a git URL, postgresql://… or sqlite:///…. With --strategy rehearsal, plans copy a PostgreSQL
    database's data into Takeback's store, and their commands work on that copy.
    """
    earlier = about_to_be_replaced(invocation.client.resources.get, name) if settings["update"] else None
    resource = with_progress(
        invocation, "Checking it", lambda: invocation.client.resources.add(name, location, **settings)
    )
    kind = enum_word(ResourceKind, resource.kind)
    invocation.report(as_json(resource), f"Registered the resource {resource.name} ({kind}) at {resource.location}.")
    if resource.strategy == STRATEGY_REHEARSAL:
        invocation.notes.line(copying_notice(resource))
    if earlier is None:
        invocation.suggest(NextCommand(f"project create NAME --resource {name}", "let plans use it"))
        return
    dropped = [option for option in _options_of(earlier) if option not in _options_of(resource)]
    warn_of_dropped_options(invocation, dropped)
    if earlier.isolated and not resource.isolated:
        invocation.notes.warning(
            "A team's token had registered it, which kept it from the server's own secrets and logins. "
            "To keep that so, update it with such a token."
        )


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
    if resource.seed_from:
        pairs.append(("--seed-from", resource.seed_from))
    image = resource.environment.image
    pairs += [pair for pair in (("--image", image.reference), ("--image-secret", image.secret)) if pair[1]]
    switches = ["--schema-only"] if resource.schema_only else []
    return [*map(shlex.join, pairs), *switches]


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


@command("takeback resource refresh db")
@name_argument
def refresh(invocation: Invocation, name: str) -> None:
    """Have the next rehearsal of a database start from a new copy."""
    resource = invocation.client.resources.get(name)
    if resource.kind != RESOURCE_KIND_POSTGRESQL:
        raise InvalidArgumentError(
            Reason.INVALID_RESOURCE,
            f"{resource.name} is not a PostgreSQL database. Each new plan gets its present state, without a refresh.",
        )
    invocation.client.resources.refresh(name)
    invocation.report(
        {"name": resource.name, "refreshed": True},
        f"The next rehearsal of {resource.name} starts from a new copy. "
        "An open plan keeps its own, until `takeback plan rebase PLAN`.",
    )


@command("takeback resource remove app")
@name_argument
def remove(invocation: Invocation, name: str) -> None:
    """Forget a resource. Its data is untouched."""
    client = invocation.client
    full_name = client.resources.get(name).name
    client.resources.remove(name)
    report_removal(invocation, "resource", name)
    if client.connection.address("sandbox") and not client.connection.address("plan"):
        return  # The sandbox service is used without plans, and so without projects.
    try:
        users = [f"the project {each.name}" for each in client.projects.list() if full_name in each.resources]
    except UnavailableError as error:
        invocation.notes.warning(f"A project may still name it. {error.message}")
    else:
        warn_of_users(invocation, full_name, users)
