"""The `rehearsal` strategy: a plan gets a private PostgreSQL server with a copy of the database."""

from __future__ import annotations

from pathlib import Path

from takeback.sandbox.v1.resource_pb2 import RESOURCE_KIND_POSTGRESQL
from takeback.type.v1 import workspace_pb2
from takeback_sandbox.entries import Scope
from takeback_sandbox.rehearsal.library import RehearsalLibrary
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.sandbox import DatabaseSandbox
from takeback_sandbox.strategies.protocol import ApplyMethod, NewSandbox, Opening, SandboxPlace


class Rehearsal:
    number = workspace_pb2.STRATEGY_REHEARSAL
    apply_method = ApplyMethod.COMMIT_STATEMENTS
    can_be_scratch = True
    needs_source_to_restore = False

    def __init__(self, library: RehearsalLibrary) -> None:
        self._library = library

    def is_default_for(self, resource: ResolvedResource) -> bool:
        """It copies a database's data, so it has to be asked for."""
        return False

    def unavailable_reason(self, resource: ResolvedResource) -> str:
        if resource.definition.kind != RESOURCE_KIND_POSTGRESQL:
            return f"{resource.name} is not a PostgreSQL database"
        return self._library.unavailable_reason(resource)

    def scope(self, resource: ResolvedResource) -> Scope:
        return Scope()

    def claimed_folders(self, resource: ResolvedResource) -> list[Path]:
        return []

    def make(self, resource: ResolvedResource, place: SandboxPlace, opening: Opening) -> NewSandbox:
        if opening.will_be_restored or place.like is not None:
            self._library.guess_base(resource, place.folder, place.like)
        else:
            self._library.seed(resource, place.folder, opening.report, anew=opening.reseed)
        return NewSandbox(self.reopen(resource, place), source_state="")

    def reopen(self, resource: ResolvedResource, place: SandboxPlace) -> DatabaseSandbox:
        return self._library.open(resource, place.folder, place.workspace_id)
