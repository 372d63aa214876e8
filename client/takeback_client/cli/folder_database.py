"""The database that the short commands remember for a folder.

All that is remembered is a resource, whose name follows from the folder's. So only the sandbox service has the
password, and no file in a repository can name a database.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import click

from takeback.sandbox.v1.resource_pb2 import Resource
from takeback_client.cli.own_names import own_name
from takeback_client.client import Client
from takeback_client.locations import name_for
from takeback_shared.errors import NotFoundError

# It leaves room for a team's prefix.
_LONGEST_NAME = 92


class GivenDatabase(NamedTuple):
    """As it was typed."""

    location: str
    seed_from: str
    schema_only: bool

    def is_rehearsed_by(self, resource: Resource) -> bool:
        """A resource's URLs come back without their passwords."""
        typed = (_without_password(self.location), _without_password(self.seed_from), self.schema_only)
        stored = (_without_password(resource.location), _without_password(resource.seed_from), resource.schema_only)
        return typed == stored


def given_database(location: str | None, seed_from: str, schema_only: bool) -> GivenDatabase | None:
    """No message repeats a URL, which may hold a password."""
    if location is None:
        if seed_from or schema_only:
            raise click.UsageError("--seed-from and --schema-only say how to copy a database, so they need --database.")
        return None
    for option, url in (("--database", location), ("--seed-from", seed_from or location)):
        if not _is_postgresql_url(url):
            raise click.UsageError(f"{option} takes a URL such as postgresql://USER@HOST:5432/NAME.")
    return GivenDatabase(location, seed_from, schema_only)


def database_name(client: Client, top: Path) -> str:
    return own_name(client, name_for(str(top), prefix="do")[:_LONGEST_NAME] + "-db")


def remembered_database(client: Client, top: Path) -> Resource | None:
    try:
        return client.resources.get(database_name(client, top))
    except NotFoundError:
        return None


def remember_database(client: Client, top: Path, given: GivenDatabase) -> Resource:
    return client.resources.add(
        database_name(client, top),
        given.location,
        strategy="rehearsal",
        seed_from=given.seed_from,
        schema_only=given.schema_only,
        update=True,
    )


def forget_database(client: Client, top: Path, project: str) -> None:
    set_in_project(client, project, database_name(client, top), is_wanted=False)
    with suppress(NotFoundError):
        client.resources.remove(database_name(client, top))


def set_in_project(client: Client, project: str, resource: str, *, is_wanted: bool) -> None:
    """The project, if there is one, keeps whatever else it was given since it was made."""
    try:
        stored = client.projects.get(project)
    except NotFoundError:
        return
    others = [each for each in stored.resources if each != resource.lower()]
    wanted = [*others, resource] if is_wanted else others
    if len(wanted) != len(stored.resources):
        client.projects.create(
            project,
            wanted,
            automation_profile=stored.automation_profile,
            allowed_profiles=stored.allowed_profiles,
            description=stored.description,
            update=True,
        )


def _is_postgresql_url(url: str) -> bool:
    try:
        urlsplit(url)
    except ValueError:
        return False
    return url.startswith(("postgresql://", "postgres://"))


def _without_password(url: str) -> tuple[object, ...]:
    parts = urlsplit(url)
    parameters = [pair for pair in parse_qsl(parts.query) if not pair[0].lower().endswith("password")]
    return parts.username, parts.netloc.rpartition("@")[2], parts.path, parameters
