"""The table of replicas: each says now and then that it is alive, and how many workspaces it takes."""

from __future__ import annotations

import sqlalchemy as sa

from takeback_sandbox.settings import Settings
from takeback_sandbox.store.tables import replicas, workspaces
from takeback_shared.db.database import Database
from takeback_shared.ids import new_id

# A replica counts as gone after this many heartbeats were missed.
_MISSED_BEATS = 4


class Replicas:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._name = settings.replica
        self._process = new_id()
        self._mine = sa.and_(replicas.c.name == self._name, replicas.c.process == self._process)
        self._alive_until = database.now() + int(_MISSED_BEATS * settings.heartbeat_seconds * 1e6)
        self._others = sa.and_(replicas.c.name != self._name, replicas.c.alive_until > database.now())
        # Nobody is sent to a replica whose heartbeat is overdue, though it does not count as gone yet.
        self._punctual = replicas.c.alive_until > self._alive_until - int(1.5 * settings.heartbeat_seconds * 1e6)
        self.is_displaced = False
        """Whether a later process has started under this name, and so has its workspaces."""

    def join(self, capacity: int) -> None:
        values = {"process": self._process, "capacity": capacity, "alive_until": self._alive_until}
        insert = self._database.insert(replicas).values(name=self._name, **values)
        with self._database.write() as connection:
            connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=values))

    def beat(self, capacity: int) -> None:
        """A name whose later process has gone again is taken back."""
        free = sa.and_(replicas.c.name == self._name, replicas.c.alive_until <= self._database.now())
        renew = replicas.update().where(sa.or_(self._mine, free))
        values = {"process": self._process, "capacity": capacity, "alive_until": self._alive_until}
        with self._database.write() as connection:
            self.is_displaced = not connection.execute(renew.values(values)).rowcount

    def leave(self) -> None:
        with self._database.write() as connection:
            connection.execute(replicas.update().where(self._mine).values(alive_until=0))

    def is_alive(self, other: str) -> bool:
        with self._database.read() as connection:
            return bool(connection.scalar(sa.select(replicas.c.name).where(self._others, replicas.c.name == other)))

    def roomiest(self, more_than: int = 0) -> str:
        """The other replica with the most room. Empty if none has so much."""
        held = sa.select(sa.func.count()).where(workspaces.c.replica == replicas.c.name, workspaces.c.is_open)
        room = replicas.c.capacity - held.scalar_subquery()
        query = sa.select(replicas.c.name).where(self._others, self._punctual, room > more_than)
        with self._database.read() as connection:
            return connection.scalar(query.order_by(room.desc()).limit(1)) or ""
