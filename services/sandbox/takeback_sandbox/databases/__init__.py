"""Sandboxes for PostgreSQL and SQLite databases. The truth is a journal of statements; a transaction caches it."""

from __future__ import annotations

from pathlib import Path

from takeback_sandbox.databases.engine import Database, Limits
from takeback_sandbox.databases.sandbox import JournalSandbox
from takeback_sandbox.strategy import DatabaseSandbox

__all__ = ["Limits", "check_database", "open_database_sandbox", "was_committed"]

_DEFAULT_LIMITS = Limits()


def check_database(location: str) -> None:
    """Raises RESOURCE_UNREACHABLE unless a sandbox could be made."""
    _engine(location).check(location)


def open_database_sandbox(
    location: str, folder: Path, tickets: Path, limits: Limits = _DEFAULT_LIMITS
) -> DatabaseSandbox:
    """Makes a sandbox in an empty folder, or reopens it. `tickets` outlives it, for SQLite's proofs of commits."""
    return JournalSandbox(_engine(location)(location, folder, tickets, limits), folder, limits)


def was_committed(location: str, ticket: str) -> bool:
    """Tells what became of a `PendingCommit`, or raises if it cannot yet."""
    return _engine(location).was_committed(location, ticket)


def _engine(location: str) -> type[Database]:
    # The drivers take a while to import, and most plans need neither.
    if location.startswith("sqlite:"):
        from takeback_sandbox.databases.sqlite.database import SqliteDatabase

        return SqliteDatabase
    from takeback_sandbox.databases.postgres.database import PostgresDatabase

    return PostgresDatabase
