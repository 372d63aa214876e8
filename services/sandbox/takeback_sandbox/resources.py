"""The register of resources."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback.type.v1.workspace_pb2 import STRATEGY_AUTO
from takeback_sandbox import tables
from takeback_sandbox.boundary import check_allowed
from takeback_sandbox.choice import choose_strategy
from takeback_sandbox.locations import check_folder, identify, redacted
from takeback_sandbox.machine import Machine
from takeback_sandbox.source import Source
from takeback_shared import clock
from takeback_shared.db.database import Database, changes_a_row
from takeback_shared.db.idempotency import Requests
from takeback_shared.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from takeback_shared.globs import GlobError, Globs, check_globs
from takeback_shared.ids import full_name, is_id, new_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc import paging

_rows = tables.resources.c


class Resources:
    def __init__(self, database: Database, machine: Machine) -> None:
        self._database = database
        self._machine = machine
        self._requests = Requests(database, tables.requests)

    def create(self, request: pb.CreateResourceRequest) -> pb.CreateResourceResponse:
        if (earlier := self._requests.earlier(request, pb.CreateResourceResponse)) is not None:
            return earlier
        source = self._checked(request.resource)
        resource = source.resource

        def insert(connection: sa.Connection) -> pb.CreateResourceResponse:
            if request.update:
                connection.execute(_free_name(resource.name))
            row = {
                "resource_id": resource.resource_id,
                "current_name": resource.name,
                "definition": resource.SerializeToString(),
                "location": source.location,
            }
            statement = self._database.insert(tables.resources).on_conflict_do_nothing()
            if not changes_a_row(connection, statement, row):
                raise AlreadyExistsError(
                    Reason.RESOURCE_EXISTS,
                    f"There is already a resource {resource.name}. Remove it, or choose another name.",
                )
            return pb.CreateResourceResponse(resource=resource)

        return self._requests.once(request, pb.CreateResourceResponse, insert)

    def get(self, name: str) -> pb.Resource:
        return self._find(_rows.current_name == full_name(name, "resource"), name).resource

    def source(self, resource_id: str) -> Source:
        """A resource to work on."""
        source = self._find(_rows.resource_id == resource_id if is_id(resource_id) else sa.false(), resource_id)
        check_allowed(source.location, source.resource.read_only, self._machine)
        return source

    def page(self, request: pb.ListResourcesRequest) -> pb.ListResourcesResponse:
        size, after = paging.page_size(request.page_size), paging.decode_token(request.page_token, paging.text_key)
        query = sa.select(_rows.definition).where(_rows.current_name > (after or "")).order_by(_rows.current_name)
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

    def _find(self, condition: sa.ColumnElement[bool], label: str) -> Source:
        with self._database.read() as connection:
            row = connection.execute(sa.select(_rows.definition, _rows.location).where(condition)).first()
        if row is None:
            raise _not_found(label)
        return Source(pb.Resource.FromString(row.definition), row.location)

    def _checked(self, given: pb.Resource) -> Source:
        name = full_name(given.name, "resource")
        # Before anything looks at the location, so that no answer tells what is outside.
        check_allowed(given.location, map(os.path.normpath, given.read_only), self._machine)
        kind, location = identify(given.location)
        resource = pb.Resource(
            name=name,
            location=redacted(location),
            strategy=given.strategy or STRATEGY_AUTO,
            exclude=_checked_globs(given.exclude),
            read_only=[os.path.normpath(folder) for folder in given.read_only],
            resource_id=new_id(),
            kind=kind,
            create_time=clock.timestamp(clock.now()),
        )
        source = Source(resource, location)
        if source.is_database and (resource.exclude or resource.read_only):
            raise InvalidArgumentError(
                Reason.INVALID_RESOURCE, "A database has no paths. Leave out exclude and read-only."
            )
        for folder in resource.read_only:
            self._check_read_only(source, Path(folder))
        choose_strategy(source, resource.strategy, self._machine)
        return source

    def _check_read_only(self, source: Source, folder: Path) -> None:
        problem = ""
        if not folder.is_absolute() or "\0" in str(folder):
            problem = "is not an absolute path. Give its full path"
        elif any(map((real := Path(os.path.realpath(folder))).is_relative_to, self._machine.private)):
            problem = "is part of Takeback's own data. Leave it out"
        elif real.parts[1:2] in ((), ("proc",), ("dev",), ("sys",), ("run",)) or folder == Path("/tmp"):
            problem = "would replace what keeps commands confined. Name the toolchain's own folder"
        elif source.is_folder and real.is_relative_to(source.location):
            inside = real.relative_to(source.location)
            if not (inside.parts and Globs(source.resource.exclude).match(bytes(inside), is_folder=True)):
                problem = "is part of the resource. Exclude it too, or leave it out"
        if problem:
            raise InvalidArgumentError(Reason.INVALID_RESOURCE, f"The read-only folder {str(folder)!r} {problem}.")
        check_folder(real)


def _checked_globs(globs: Sequence[str]) -> Sequence[str]:
    try:
        check_globs(globs)
    except GlobError as mistake:
        raise InvalidArgumentError(Reason.INVALID_GLOB, f"That is not a glob to exclude paths by: {mistake}.") from None
    return globs


def _free_name(name: str) -> sa.Update:
    return tables.resources.update().where(_rows.current_name == name).values(current_name=None)


def _not_found(name: str) -> NotFoundError:
    return NotFoundError(Reason.RESOURCE_NOT_FOUND, f"There is no resource {name!r}. See `takeback resource list`.")
