"""The lock between those who add references and those who delete, which holds across replicas.

It lasts for a transaction, so a killed process leaves none behind. On SQLite every transaction is exclusive already.
"""

from __future__ import annotations

import sqlalchemy as sa

from takeback_checkpoint.errors import OvertakenError
from takeback_checkpoint.store.tables import counters
from takeback_shared.db.prepared import Prepared

# The two-number form has a key space of its own, apart from the locks on request ids.
_SHARED = Prepared(sa.text("SELECT pg_advisory_xact_lock_shared(1952541541, 1)"))
_EXCLUSIVE = sa.text("SELECT pg_advisory_xact_lock(1952541541, 1)")
_SWEEPS = Prepared(sa.select(counters.c.sweeps))


def share(connection: sa.Connection) -> None:
    """It is held from the next statement on."""
    if connection.dialect.name == "postgresql":
        _SHARED.run(connection, {})


def exclude(connection: sa.Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(_EXCLUSIVE)


def sweeps(connection: sa.Connection) -> int:
    """How many transactions have deleted something so far."""
    return int(_SWEEPS.first(connection, {}).sweeps)


def share_unless_swept(connection: sa.Connection, seen: int) -> None:
    """Takes the shared lock, and fails if anything was deleted since the caller read `seen`."""
    share(connection)
    if sweeps(connection) != seen:
        raise OvertakenError("a prune")


def count_sweep(connection: sa.Connection) -> None:
    """Called under the exclusive lock by whoever deletes something that a writer may be counting on."""
    connection.execute(counters.update().values(sweeps=counters.c.sweeps + 1))
