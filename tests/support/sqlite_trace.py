"""What the services' SQLite databases run, whether or not it passes SQLAlchemy."""

import sqlite3
from contextlib import contextmanager, suppress

import sqlalchemy as sa


@contextmanager
def traced_statements():
    """Yields a list of each statement, with its values and its database's file."""
    statements = []
    traced = set()

    def trace(connection):
        file = connection.engine.url.database
        if connection.dialect.name == "sqlite":
            connection.connection.set_trace_callback(lambda statement: statements.append((statement, file)))
            traced.add(connection.connection.driver_connection)

    sa.event.listen(sa.Engine, "engine_connect", trace)
    try:
        yield statements
    finally:
        sa.event.remove(sa.Engine, "engine_connect", trace)
        for connection in traced:
            with suppress(sqlite3.ProgrammingError):  # It has been closed.
                connection.set_trace_callback(None)
