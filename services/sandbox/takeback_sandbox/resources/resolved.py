"""A resource as this service sees it, password included."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback.type.v1.environment_pb2 import ENVIRONMENT_KIND_HOST
from takeback_sandbox.resources.access import ResourceAccess
from takeback_sandbox.resources.location import sqlite_file
from takeback_shared.globs import GlobError, check_globs
from takeback_shared.ids import short_name


@dataclass(frozen=True)
class ResolvedResource:
    definition: pb.Resource
    location: str
    access: ResourceAccess
    seed_from: str = ""
    """With its password."""

    @property
    def seed_location(self) -> str:
        """What a rehearsal copies."""
        return self.seed_from or self.location

    @property
    def resource_id(self) -> str:
        return self.definition.resource_id

    @property
    def name(self) -> str:
        return short_name(self.definition.name)

    @property
    def is_database(self) -> bool:
        return self.definition.kind in (pb.RESOURCE_KIND_POSTGRESQL, pb.RESOURCE_KIND_SQLITE)

    @property
    def is_git(self) -> bool:
        return self.definition.kind in (pb.RESOURCE_KIND_GIT_CHECKOUT, pb.RESOURCE_KIND_GIT_URL)

    @property
    def is_url(self) -> bool:
        return self.definition.kind == pb.RESOURCE_KIND_GIT_URL

    @property
    def is_folder(self) -> bool:
        return not (self.is_database or self.is_url)

    @property
    def path(self) -> Path | None:
        """Where it is on this machine, if it is."""
        if self.definition.kind == pb.RESOURCE_KIND_SQLITE:
            return sqlite_file(self.location)
        return Path(self.location) if self.is_folder else None

    @property
    def has_host_environment(self) -> bool:
        return self.definition.environment.kind == ENVIRONMENT_KIND_HOST

    @property
    def has_image(self) -> bool:
        return self.definition.environment.HasField("image")

    @property
    def repository(self) -> Path | None:
        """The top of the repository in which commands find it, if it is a subfolder of one."""
        top = self.definition.environment.repository
        return Path(top) if top else None

    @property
    def path_in_repository(self) -> Path:
        return Path() if self.repository is None else Path(self.location).relative_to(self.repository)

    def warnings(self) -> list[str]:
        """Release 0.1.0 stored some globs that exclude nothing, though their authors meant them to."""
        try:
            check_globs(self.definition.exclude)
        except GlobError as mistake:
            return [f"{self.name} may not exclude what was meant: {mistake}, and add the resource again."]
        return []
