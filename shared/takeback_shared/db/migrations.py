"""Runs a service's Alembic history, which is the `migrations/versions` folder inside its package."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic.config import Config
from alembic.runtime.environment import EnvironmentContext
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from takeback_shared.db.database import Database
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_POSTGRESQL_LOCK = 0x7461_6B65
# Alembic's `op` is one object for the whole process.
_alembic = threading.Lock()


def migrate(database: Database, migrations: Path) -> None:
    """Brings the schema up to date in one transaction. One from a newer release is refused untouched."""
    database.checked_version()
    script = ScriptDirectory(str(migrations))

    def steps(revision: Any, _context: Any) -> Any:
        return script._upgrade_revs("head", revision)

    with _alembic, database.write() as connection:
        if not database.is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRESQL_LOCK)))
        _known_revisions(connection, script)
        with EnvironmentContext(Config(), script, fn=steps) as environment:
            environment.configure(connection, transactional_ddl=True)
            environment.run_migrations()


def open_database(url: str, migrations: Path) -> Database:
    """Opens a service's database. SQLite is migrated here; PostgreSQL must have been, since replicas share it."""
    database = Database(url)
    try:
        database.checked_version()
        current = is_current(database, migrations)
        if not current and not database.is_sqlite:
            raise FailedPreconditionError(
                Reason.SCHEMA_OUTDATED,
                "The database's schema is missing or old. Run `takeback migrate` for this service.",
            )
        if not current:
            migrate(database, migrations)
    except BaseException:
        database.close()
        raise
    return database


def is_current(database: Database, migrations: Path) -> bool:
    """False if the schema needs migrating. One from a newer release is refused."""
    script = ScriptDirectory(str(migrations))
    with database.read() as connection:
        return _known_revisions(connection, script) == {script.get_current_head()}


def _known_revisions(connection: sa.Connection, script: ScriptDirectory) -> set[str]:
    revisions = set(MigrationContext.configure(connection).get_current_heads())
    if unknown := revisions - {known.revision for known in script.walk_revisions()}:
        raise FailedPreconditionError(
            Reason.SCHEMA_UNKNOWN,
            f"The database has schema {min(unknown)}, which belongs to a newer Takeback or another service. "
            "It was left untouched. Upgrade Takeback, or check TAKEBACK_HOME or the database's URL.",
        )
    return revisions
