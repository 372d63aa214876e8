"""The pool of connections to a service's PostgreSQL database."""

from __future__ import annotations

import select
import time
from typing import Any

import psycopg
import sqlalchemy as sa

from takeback_shared.db.pipeline import Pipeline
from takeback_shared.db.prepared import PIPELINE, send_waiting

# A server that fails over closes no connection, and only these show that it has gone. The URL can set others.
_LIBPQ_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_TAKEN_AT = "taken_at"
_PING_AFTER_SECONDS = 2


def create_engine(url: sa.URL) -> sa.Engine:
    """Only `Database.write` begins a transaction, which spares each read two round trips."""
    engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg", query={**_LIBPQ_DEFAULTS, **url.query}),
        # Connections beyond the pool would be closed after each use, and a busy replica would keep making them.
        pool_size=16,
        max_overflow=0,
        pool_use_lifo=True,
        pool_reset_on_return=None,
        hide_parameters=True,
        connect_args={"autocommit": True, "prepare_threshold": None},
    )
    sa.event.listen(engine, "connect", _add_pipeline)
    sa.event.listen(engine, "checkout", _check_connection)
    sa.event.listen(engine, "before_cursor_execute", _keep_order, named=True)
    sa.event.listen(engine, "after_cursor_execute", _start_idle_timer, named=True)
    return engine


def is_behind_pooler(connection: psycopg.Connection[Any]) -> bool:
    """A pooler gives its clients process ids of its own making."""
    return connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,)


def _add_pipeline(connection: psycopg.Connection[Any], entry: sa.pool.ConnectionPoolEntry) -> None:
    # A pooler gives each transaction any of its server's sessions, which lacks what another one prepared.
    entry.info[PIPELINE] = Pipeline(connection, may_prepare=not is_behind_pooler(connection))
    entry.info[_TAKEN_AT] = time.monotonic()


def _check_connection(connection: psycopg.Connection[Any], entry: sa.pool.ConnectionPoolEntry, _proxy: Any) -> None:
    """A server that has hung up shows without asking it. One that has vanished is asked for after a pause."""
    now = time.monotonic()
    was_idle = now - entry.info[_TAKEN_AT] > _PING_AFTER_SECONDS
    entry.info[_TAKEN_AT] = now
    try:
        said = select.poll()
        said.register(connection, select.POLLIN)
        if was_idle or said.poll(0):
            connection.execute("")
    except psycopg.Error as failure:
        raise sa.exc.InvalidatePoolError from failure


def _keep_order(conn: sa.Connection, **_: Any) -> None:
    send_waiting(conn)


def _start_idle_timer(cursor: Any, executemany: bool, **_: Any) -> None:
    # psycopg ends a batch with a message after which the server does not count the session as idle.
    if executemany:
        cursor.connection.execute("")
