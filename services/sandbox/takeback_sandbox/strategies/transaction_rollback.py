"""The `transaction_rollback` strategy: a database's statements run in a transaction that is never committed."""

from __future__ import annotations

from pathlib import Path

from takeback.type.v1 import workspace_pb2
from takeback_sandbox import databases
from takeback_sandbox.entries import Scope
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.sandbox import DatabaseSandbox
from takeback_sandbox.strategies.protocol import ApplyMethod, NewSandbox, Opening, SandboxPlace


class TransactionRollback:
    number = workspace_pb2.STRATEGY_TRANSACTION_ROLLBACK
    apply_method = ApplyMethod.COMMIT_STATEMENTS
    can_be_scratch = True
    needs_source_to_restore = True

    def __init__(self, commit_proofs: Path) -> None:
        self._commit_proofs = commit_proofs

    def is_default_for(self, resource: ResolvedResource) -> bool:
        return resource.is_database

    def unavailable_reason(self, resource: ResolvedResource) -> str:
        return "" if resource.is_database else f"{resource.name} is not a database"

    def scope(self, resource: ResolvedResource) -> Scope:
        return Scope()

    def claimed_folders(self, resource: ResolvedResource) -> list[Path]:
        return []

    def make(self, resource: ResolvedResource, place: SandboxPlace, opening: Opening) -> NewSandbox:
        return NewSandbox(self.reopen(resource, place), source_state="")

    def reopen(self, resource: ResolvedResource, place: SandboxPlace) -> DatabaseSandbox:
        return databases.open_database_sandbox(resource.location, place.folder, self._commit_proofs)
