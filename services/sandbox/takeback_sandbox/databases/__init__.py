"""Sandboxes for PostgreSQL and SQLite databases. Their state is a journal of statements, which a transaction caches."""

from __future__ import annotations

from pathlib import Path

from takeback_sandbox.databases.engine import DatabaseEngine, DatabaseLimits
from takeback_sandbox.databases.sandbox import StatementLogSandbox
from takeback_sandbox.sandbox import DatabaseSandbox

__all__ = ["DatabaseLimits", "check_database", "open_database_sandbox", "was_committed"]

_DEFAULT_LIMITS = DatabaseLimits()


def check_database(location: str) -> None:
    """Raises RESOURCE_UNREACHABLE unless a sandbox could be made."""
    _engine(location).check(location)


def open_database_sandbox(
    location: str, folder: Path, commit_proofs: Path, limits: DatabaseLimits = _DEFAULT_LIMITS
) -> DatabaseSandbox:
    """Makes a sandbox in an empty folder, or reopens it. `commit_proofs` is a folder that outlives it."""
    return StatementLogSandbox(_engine(location)(location, folder, commit_proofs, limits), folder, limits)


def was_committed(location: str, commit_proof: str) -> bool:
    """Tells what became of a `PendingCommit`, or raises if it cannot yet."""
    return _engine(location).was_committed(location, commit_proof)


def _engine(location: str) -> type[DatabaseEngine]:
    # The drivers take a while to import, and most plans need neither.
    if location.startswith("sqlite:"):
        from takeback_sandbox.databases.sqlite.database import SqliteDatabase

        return SqliteDatabase
    from takeback_sandbox.databases.postgres.database import PostgresDatabase

    return PostgresDatabase
