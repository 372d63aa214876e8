"""A resource as this service sees it, password included."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback.type.v1 import workspace_pb2 as types
from takeback_sandbox.files.walk import Scope
from takeback_sandbox.locations import sqlite_file
from takeback_shared.globs import GlobError, check_globs
from takeback_shared.ids import short_name

StrategyName: TypeAlias = types.Strategy.ValueType


@dataclass(frozen=True)
class Source:
    resource: pb.Resource
    location: str

    @property
    def name(self) -> str:
        return short_name(self.resource.name)

    @property
    def is_database(self) -> bool:
        return self.resource.kind in (pb.RESOURCE_KIND_POSTGRESQL, pb.RESOURCE_KIND_SQLITE)

    @property
    def is_git(self) -> bool:
        return self.resource.kind in (pb.RESOURCE_KIND_GIT_CHECKOUT, pb.RESOURCE_KIND_GIT_URL)

    @property
    def is_url(self) -> bool:
        return self.resource.kind == pb.RESOURCE_KIND_GIT_URL

    @property
    def is_folder(self) -> bool:
        return not (self.is_database or self.is_url)

    @property
    def path(self) -> Path | None:
        """Where it is on this machine, if it is."""
        if self.resource.kind == pb.RESOURCE_KIND_SQLITE:
            return sqlite_file(self.location)
        return Path(self.location) if self.is_folder else None

    def warnings(self) -> list[str]:
        """Release 0.1.0 stored some globs that exclude nothing, though their authors meant them to."""
        try:
            check_globs(self.resource.exclude)
        except GlobError as mistake:
            return [f"{self.name} may not exclude what was meant: {mistake}, and add the resource again."]
        return []

    def scope(self, strategy: StrategyName) -> Scope:
        """Which of the real paths a strategy takes. The user's own `.git` is only ever part of a plain copy."""
        plain_copy = strategy in (types.STRATEGY_COPY_ON_WRITE, types.STRATEGY_OVERLAY)
        return Scope(tuple(self.resource.exclude), without_git=self.is_git and not plain_copy)
