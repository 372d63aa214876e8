"""A service's own database, on SQLite or PostgreSQL, with the same transactions on both."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from takeback_shared.db.prepared import PIPELINE, Prepared, send_waiting
from takeback_shared.errors import (
    FailedPreconditionError,
    ResourceExhaustedError,
    SettingsError,
    TakebackError,
    UnavailableError,
)
from takeback_shared.reasons import Reason
from takeback_shared.system import versions

_LOCK_WAIT_SECONDS = 60
# The second is the failure to grow the log's index.
_SQLITE_DISK_FULL = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
_POSTGRESQL_DISK_FULL = "53100"
# A replica that freezes or is cut off inside a transaction keeps its locks, and so its plans, until the server ends it.
IDLE_TRANSACTION_MILLISECONDS = 20_000
# The isolation is named because a server may have another default, under which a lock would not refresh what is read.
_BEGIN = Prepared(sa.text("BEGIN ISOLATION LEVEL READ COMMITTED"))
_COMMIT = Prepared(sa.text("COMMIT"))
_BEGIN_ON_SQLITE = Prepared(sa.text("BEGIN IMMEDIATE"))

# Text that sorts by its bytes on both databases, for ids and names that lists are paged by.
Key = sa.String().with_variant(sa.String(collation="C"), "postgresql")
# A key that counts up. SQLite only does so for a column declared INTEGER.
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


class Database:
    def __init__(self, url: str) -> None:
        try:
            parsed = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise SettingsError("database_url", "it is not a URL") from None
        self.is_sqlite = parsed.drivername == "sqlite"
        if self.is_sqlite and parsed.database:
            Path(parsed.database).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.engine = _sqlite_engine(parsed)
        elif parsed.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            from takeback_shared.db.postgresql import create_engine  # Imported late: a local daemon never needs it.

            self.engine = create_engine(parsed)
        else:
            raise SettingsError("database_url", "it must be sqlite:///PATH or postgresql://…")
        # SQLite's own lock is polled with sleeps, so this process's writers queue here instead.
        self._writer = threading.Lock()
        self._limit_idling = Prepared(
            sa.text(f"SET LOCAL idle_in_transaction_session_timeout = {IDLE_TRANSACTION_MILLISECONDS}")
        )

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection for reading. Each statement sees what was committed when it began."""
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that is durable once the block ends. Keep it short, and never nest it or make an RPC in it.

        On SQLite it excludes all other writers. On PostgreSQL it is READ COMMITTED, so lock what you read.
        """
        if self.is_sqlite:
            with self._writer, self.engine.begin() as connection:
                _BEGIN_ON_SQLITE.run(connection, {})
                yield connection
            return
        with self.engine.begin() as connection:
            pipeline = connection.info[PIPELINE]
            try:
                _BEGIN.run(connection, {})
                self._limit_idling.run(connection, {})
                yield connection
                _COMMIT.run(connection, {})
                send_waiting(connection)
            finally:
                pipeline.discard()

    def shrink(self) -> None:
        """Gives a SQLite file's free space back. That copies the file while writers wait, so it must be worth it."""
        if not self.is_sqlite:
            return
        with self._writer, self.engine.connect() as connection:
            free_pages = connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()
            if 4 * free_pages > connection.exec_driver_sql("PRAGMA page_count").scalar_one():
                connection.exec_driver_sql("VACUUM")
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def insert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def now(self) -> sa.ColumnElement[int]:
        """The database's clock, in microseconds since 1970, which is how all times are stored."""
        if self.is_sqlite:
            return sa.literal_column("CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER)", sa.BigInteger)
        return sa.literal_column("CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)", sa.BigInteger)

    def checked_version(self) -> str:
        """Such as `SQLite 3.34.0`. Raises DATABASE_UNUSABLE if that is too old."""
        if self.is_sqlite:
            found = sqlite3.sqlite_version
            required = versions.SQLITE
            remedy = f"Install Takeback in a Python that has {required}, such as conda-forge's or uv's"
        else:
            with self.read() as connection:
                found = connection.exec_driver_sql("SHOW server_version").scalar_one().split()[0]
            required = versions.POSTGRESQL
            remedy = f"Upgrade the server to {required}"
        if not required.is_met_by(found):
            raise FailedPreconditionError(
                Reason.DATABASE_UNUSABLE, f"{required.name} {found} is too old for the service's database. {remedy}."
            )
        return f"{required.name} {found}"

    def close(self) -> None:
        self.engine.dispose()


def changes_a_row(
    connection: sa.Connection, statement: sa.Insert | sa.Update, values: Mapping[str, Any] | None = None
) -> bool:
    """Runs a statement that may find nothing to do. RETURNING would tell the same, but only from SQLite 3.35."""
    return connection.execute(statement, values, execution_options={"preserve_rowcount": True}).rowcount > 0


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(
        url,
        pool_size=8,
        max_overflow=-1,
        pool_use_lifo=True,
        pool_reset_on_return=None,
        hide_parameters=True,
        connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None, "check_same_thread": False},
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: Any) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def database_error(failure: sa.exc.DBAPIError | sa.exc.TimeoutError) -> TakebackError | None:
    """What to tell a caller about a failure of the database itself. None if the statement was at fault."""
    cause = getattr(failure, "orig", None)
    sqlite_code = getattr(cause, "sqlite_errorname", "")
    if sqlite_code in _SQLITE_DISK_FULL or getattr(cause, "sqlstate", None) == _POSTGRESQL_DISK_FULL:
        message = "The disk of Takeback's own database is full. Free some space, then try again."
        return ResourceExhaustedError(Reason.DISK_FULL, message)
    if sqlite_code:
        temporary = sqlite_code.startswith(("SQLITE_BUSY", "SQLITE_IOERR", "SQLITE_CANTOPEN"))
    else:
        temporary = isinstance(failure, sa.exc.OperationalError | sa.exc.TimeoutError) or failure.connection_invalidated
    if not temporary:
        return None
    detail = str(cause or failure).partition("\n")[0]
    return UnavailableError(
        Reason.DATABASE_UNAVAILABLE, f"The service's database failed ({detail}). Check it, then try again."
    )
