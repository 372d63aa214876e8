"""Counts how often each real database's copies have been outdated, so that every replica knows."""

from __future__ import annotations

import hashlib

import sqlalchemy as sa

from takeback_sandbox.resources.location import redacted
from takeback_sandbox.resources.reachable_hosts import databases_at
from takeback_sandbox.store.tables import generations
from takeback_shared.db.database import Database


class Generations:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of(self, location: str) -> int:
        with self._database.read() as connection:
            return connection.scalar(sa.select(generations.c.number).filter_by(database_key=_key(location))) or 0

    def outdate(self, location: str) -> None:
        insert = self._database.insert(generations).values(database_key=_key(location), number=1)
        with self._database.write() as connection:
            connection.execute(
                insert.on_conflict_do_update(index_elements=["database_key"], set_={"number": generations.c.number + 1})
            )


def _key(location: str) -> str:
    """The same for each role's URL of a database, where that names a server."""
    try:
        places = sorted(map(str, databases_at(location)))
    except ValueError:
        places = []
    return hashlib.sha256(repr(places or redacted(location)).encode()).hexdigest()
