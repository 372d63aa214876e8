"""The registry of resources."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback.type.v1.workspace_pb2 import STRATEGY_AUTO, STRATEGY_REHEARSAL
from takeback_sandbox.resources.access import AccessPolicy, ResourceAccess, refuse_what_others_read
from takeback_sandbox.resources.allowed_locations import AllowedLocations
from takeback_sandbox.resources.credentials import check_credential, location_to_connect
from takeback_sandbox.resources.environment import checked_environment
from takeback_sandbox.resources.git_settings import refuse_writable_settings
from takeback_sandbox.resources.location import check_folder, identify, is_postgresql, redacted
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.store import tables
from takeback_shared import clock
from takeback_shared.auth.principal import Namespaces
from takeback_shared.call_context import allowed_namespaces
from takeback_shared.contracts.hosts import parse_hosts
from takeback_shared.db.database import Database, changes_a_row
from takeback_shared.db.idempotency import RequestLog
from takeback_shared.db.namespaces import is_named_within
from takeback_shared.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from takeback_shared.globs import GlobError, Globs, check_globs
from takeback_shared.ids import full_name, is_id, namespace_of, new_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc import paging

_CONFINEMENT_FOLDERS = ("proc", "dev", "sys", "run")

_rows = tables.resources.c


class _StoredResource(NamedTuple):
    definition: pb.Resource
    location: str
    """With any password that was in its URL."""
    seed_location: str | None

    def resolved(self, access: ResourceAccess) -> ResolvedResource:
        seed_from = location_to_connect(self.definition, self.seed_location, access) if self.seed_location else ""
        location = location_to_connect(self.definition, self.location, access)
        return ResolvedResource(self.definition, location, access, seed_from)


class ResourceRegistry:
    def __init__(
        self, database: Database, policy: AccessPolicy, check_usable: Callable[[ResolvedResource], None]
    ) -> None:
        """`check_usable` raises if no sandbox could be made of a resource with its own strategy."""
        self._database = database
        self._policy = policy
        self._check_usable = check_usable
        self._requests = RequestLog(database, tables.requests)

    def create(self, request: pb.CreateResourceRequest) -> pb.CreateResourceResponse:
        if (earlier := self._requests.earlier(request, pb.CreateResourceResponse)) is not None:
            return earlier
        resource, location, seed_location = self._checked(request.resource)

        def insert(connection: sa.Connection) -> pb.CreateResourceResponse:
            if request.update:
                connection.execute(_free_name(resource.name))
            row = {
                "resource_id": resource.resource_id,
                "current_name": resource.name,
                "definition": resource.SerializeToString(),
                "location": location,
                "seed_location": seed_location,
            }
            statement = self._database.insert(tables.resources).on_conflict_do_nothing()
            if not changes_a_row(connection, statement, row):
                raise AlreadyExistsError(
                    Reason.RESOURCE_EXISTS,
                    f"There is already a resource {resource.name}. Choose another name, or `update` it.",
                )
            return pb.CreateResourceResponse(resource=resource)

        return self._requests.once(request, pb.CreateResourceResponse, insert)

    def get(self, name: str) -> pb.Resource:
        return self._find(_rows.current_name == full_name(name, "resource"), name).definition

    def resolve(self, resource_id: str) -> ResolvedResource:
        """A resource to work on."""
        stored = self._by_id(resource_id)
        access = self._access_of(stored.definition)
        access.allowed.check(stored.location, stored.definition.read_only)
        if stored.seed_location:
            access.allowed.check(stored.seed_location)
        resolved = stored.resolved(access)
        if resolved.repository is not None:
            access.allowed.check(str(resolved.repository))
        return resolved

    def location_of(self, resource_id: str) -> str:
        """Without its password."""
        return self._by_id(resource_id).definition.location

    def page(self, request: pb.ListResourcesRequest) -> pb.ListResourcesResponse:
        size = paging.page_size(request.page_size)
        after = paging.decode_token(request.page_token, paging.text_key)
        query = sa.select(_rows.definition).where(_rows.current_name > (after or "")).order_by(_rows.current_name)
        query = query.where(is_named_within(_rows.current_name, allowed_namespaces()))
        with self._database.read() as connection:
            found = [pb.Resource.FromString(definition) for definition in connection.scalars(query.limit(size + 1))]
        page, token = paging.cut_page(found, size, lambda resource: resource.name)
        return pb.ListResourcesResponse(resources=page, next_page_token=token)

    def delete(self, request: pb.DeleteResourceRequest) -> pb.DeleteResourceResponse:
        def free(connection: sa.Connection) -> pb.DeleteResourceResponse:
            if connection.execute(_free_name(full_name(request.name, "resource"))).rowcount == 0:
                raise _not_found(request.name)
            return pb.DeleteResourceResponse()

        return self._requests.once(request, pb.DeleteResourceResponse, free)

    def _by_id(self, resource_id: str) -> _StoredResource:
        return self._find(_rows.resource_id == resource_id if is_id(resource_id) else sa.false(), resource_id)

    def _find(self, condition: sa.ColumnElement[bool], label: str) -> _StoredResource:
        with self._database.read() as connection:
            row = connection.execute(
                sa.select(_rows.definition, _rows.location, _rows.seed_location).where(condition)
            ).first()
        if row is None:
            raise _not_found(label)
        return _StoredResource(pb.Resource.FromString(row.definition), row.location, row.seed_location)

    def _access_of(self, resource: pb.Resource) -> ResourceAccess:
        return self._policy.access_of(resource, lambda: self._of_other_namespaces(resource))

    def _of_other_namespaces(self, resource: pb.Resource) -> list[pb.Resource]:
        is_own = is_named_within(_rows.current_name, Namespaces(frozenset({namespace_of(resource.name)})))
        query = sa.select(_rows.definition).where(_rows.current_name.is_not(None), ~is_own)
        with self._database.read() as connection:
            return [pb.Resource.FromString(definition) for definition in connection.scalars(query)]

    def _ever_in_teams_hands(self, namespace: str) -> list[pb.Resource]:
        with self._database.read() as connection:
            every = [pb.Resource.FromString(each) for each in connection.scalars(sa.select(_rows.definition))]
        return [resource for resource in every if resource.isolated or namespace_of(resource.name) == namespace]

    def _checked(self, given: pb.Resource) -> _StoredResource:
        name = full_name(given.name, "resource")
        isolated = given.isolated or not allowed_namespaces().is_all
        access = self._access_of(pb.Resource(name=name, isolated=isolated))
        allowed = access.allowed
        # Before anything looks at the location, so that no answer tells what is outside.
        allowed.check(given.location, map(os.path.normpath, given.read_only))
        kind, location = identify(given.location)
        check_credential(given.credential, location, access)
        _check_seed(given, access)
        resource = pb.Resource(
            name=name,
            location=redacted(location),
            strategy=given.strategy or STRATEGY_AUTO,
            exclude=_checked_globs(given.exclude),
            read_only=[os.path.normpath(folder) for folder in given.read_only],
            allow_hosts=_checked_hosts(given.allow_hosts, allowed),
            credential=given.credential,
            isolated=isolated,
            seed_from=redacted(given.seed_from),
            schema_only=given.schema_only,
            resource_id=new_id(),
            kind=kind,
            create_time=clock.timestamp(clock.now()),
        )
        stored = _StoredResource(resource, location, given.seed_from or None)
        resolved = stored.resolved(access)
        if resolved.is_database and (resource.exclude or resource.read_only):
            raise InvalidArgumentError(
                Reason.INVALID_RESOURCE, "A database has no paths. Leave out exclude and read-only."
            )
        if resolved.is_database and resource.allow_hosts:
            raise InvalidArgumentError(Reason.INVALID_RESOURCE, "A database runs no commands. Leave out `allow_hosts`.")
        for folder in resource.read_only:
            self._check_read_only(resolved, Path(folder))
        resource.environment.CopyFrom(checked_environment(given, resolved, allowed))
        if not allowed_namespaces().is_all:
            refuse_what_others_read(resource, self._of_other_namespaces(resource))
            refuse_writable_settings(resource, self._ever_in_teams_hands(namespace_of(name)))
        self._check_usable(resolved)
        return stored

    def _check_read_only(self, resource: ResolvedResource, folder: Path) -> None:
        if not folder.is_absolute() or "\0" in str(folder):
            raise _invalid_read_only(folder, "is not an absolute path. Give its full path")
        real = Path(os.path.realpath(folder))
        if resource.access.allowed.is_private(real):
            raise _invalid_read_only(folder, "is part of Takeback's own data. Leave it out")
        if real == Path("/") or real.parts[1] in _CONFINEMENT_FOLDERS or folder == Path("/tmp"):
            problem = "would replace what keeps commands confined. Name the toolchain's own folder"
            raise _invalid_read_only(folder, problem)
        if resource.is_folder and real.is_relative_to(resource.location):
            inside = real.relative_to(resource.location)
            if not (inside.parts and Globs(resource.definition.exclude).match(bytes(inside), is_folder=True)):
                raise _invalid_read_only(folder, "is part of the resource. Exclude it too, or leave it out")
        check_folder(real)


def _check_seed(given: pb.Resource, access: ResourceAccess) -> None:
    if (given.seed_from or given.schema_only) and given.strategy != STRATEGY_REHEARSAL:
        raise InvalidArgumentError(
            Reason.INVALID_RESOURCE,
            "`seed_from` and `schema_only` say what a rehearsal copies. Set the strategy rehearsal.",
        )
    if not given.seed_from:
        return
    if not is_postgresql(given.seed_from) or "\0" in given.seed_from:
        raise InvalidArgumentError(Reason.INVALID_LOCATION, "`seed_from` is not a PostgreSQL URL. Give postgresql://….")
    access.allowed.check(given.seed_from)
    check_credential(given.credential, given.seed_from, access)


def _checked_hosts(given: Sequence[str], allowed: AllowedLocations) -> list[str]:
    try:
        hosts = parse_hosts(given)
    except ValueError as mistake:
        raise InvalidArgumentError(Reason.INVALID_RESOURCE, f"`allow_hosts` has a mistake: {mistake}.") from None
    allowed.check_step_hosts(hosts)
    return [str(host) for host in hosts]


def _checked_globs(globs: Sequence[str]) -> Sequence[str]:
    try:
        check_globs(globs)
    except GlobError as mistake:
        raise InvalidArgumentError(Reason.INVALID_GLOB, f"That is not a glob to exclude paths by: {mistake}.") from None
    return globs


def _invalid_read_only(folder: Path, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(Reason.INVALID_RESOURCE, f"The read-only folder {str(folder)!r} {problem}.")


def _free_name(name: str) -> sa.Update:
    return tables.resources.update().where(_rows.current_name == name).values(current_name=None)


def _not_found(name: str) -> NotFoundError:
    return NotFoundError(Reason.RESOURCE_NOT_FOUND, f"There is no resource {name!r}. See `takeback resource list`.")
