"""Runs a service's Alembic history, which is the `migrations/versions` folder inside its package."""

from __future__ import annotations

import threading
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from takeback_shared.db.database import Database
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_ENVIRONMENT = Path(__file__).parent / "alembic_env"
_POSTGRESQL_LOCK = 0x7461_6B65
# Alembic's `op` is one object for the whole process.
_alembic_lock = threading.Lock()


def migrate(database: Database, migrations: Path) -> None:
    """Brings the schema up to date in one transaction. One from a newer release is refused untouched."""
    database.checked_version()
    config = Config()
    # Alembic reads `%` in an option as the start of a substitution.
    config.set_main_option("script_location", str(_ENVIRONMENT).replace("%", "%%"))
    config.set_main_option("version_locations", str(migrations / "versions").replace("%", "%%"))
    config.set_main_option("path_separator", "newline")
    with _alembic_lock, database.write() as connection:
        if not database.is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRESQL_LOCK)))
        _applied_revisions(connection, ScriptDirectory(str(migrations)))
        config.attributes["connection"] = connection
        command.upgrade(config, "head")


def open_database(url: str, migrations: Path) -> Database:
    """Opens a service's database. SQLite is migrated here; PostgreSQL must have been, since replicas share it."""
    database = Database(url)
    try:
        database.checked_version()
        if not is_current(database, migrations):
            if not database.is_sqlite:
                raise FailedPreconditionError(
                    Reason.SCHEMA_OUTDATED,
                    "The database's schema is missing or old. Run `takeback migrate` for this service.",
                )
            migrate(database, migrations)
    except BaseException:
        database.close()
        raise
    return database


def is_current(database: Database, migrations: Path) -> bool:
    """False if the schema needs migrating. One from a newer release is refused."""
    script = ScriptDirectory(str(migrations))
    with database.read() as connection:
        return _applied_revisions(connection, script) == {script.get_current_head()}


def _applied_revisions(connection: sa.Connection, script: ScriptDirectory) -> set[str]:
    """Raises SCHEMA_UNKNOWN if the database has one that this release lacks."""
    revisions = set(MigrationContext.configure(connection).get_current_heads())
    if unknown := revisions - {known.revision for known in script.walk_revisions()}:
        raise FailedPreconditionError(
            Reason.SCHEMA_UNKNOWN,
            f"The database has schema {min(unknown)}, which belongs to a newer Takeback or another service. "
            "It was left untouched. Upgrade Takeback, or check TAKEBACK_HOME or the database's URL.",
        )
    return revisions
