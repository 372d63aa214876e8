"""What the services' SQLite databases run, whether or not it passes SQLAlchemy."""

import sqlite3
import threading
from contextlib import contextmanager, suppress

import sqlalchemy as sa

# They renew leases and send heartbeats, so a slower machine sees more of their commits.
_TIMER_THREADS = ("plan-poller", "sandbox-chores")


@contextmanager
def traced_statements(*, timers=True):
    """Yields a list of each statement, with its values and its database's file."""
    statements = []
    traced = set()

    def note(statement, file):
        if timers or threading.current_thread().name not in _TIMER_THREADS:
            statements.append((statement, file))

    def trace(connection):
        file = connection.engine.url.database
        if connection.dialect.name == "sqlite":
            connection.connection.set_trace_callback(lambda statement: note(statement, file))
            traced.add(connection.connection.driver_connection)

    sa.event.listen(sa.Engine, "engine_connect", trace)
    try:
        yield statements
    finally:
        sa.event.remove(sa.Engine, "engine_connect", trace)
        for connection in traced:
            with suppress(sqlite3.ProgrammingError):  # It has been closed.
                connection.set_trace_callback(None)
