"""Sees who waits for a transaction's locks, through a second connection, while the first is busy."""

from __future__ import annotations

import threading
import time

from takeback_sandbox.databases.engine import RetryableError, StatementError, Waiting, Watcher
from takeback_sandbox.databases.postgres.connection import PostgresConnection
from takeback_shared.errors import TakebackError

_FIRST_LOOK_SECONDS = 0.2
_LOOK_SECONDS = 0.1
_ANSWER_SECONDS = 1.0
_AFTER_FAILURE_SECONDS = 5.0

# One that waits for a row does so on the transaction's id, with a lock on the row or at least on its table.
_WANTED = """
WITH locks AS MATERIALIZED (SELECT * FROM pg_catalog.pg_locks)
SELECT pg_catalog.json_agg(ARRAY(
  SELECT DISTINCT c.relname FROM locks own
  JOIN pg_catalog.pg_class c ON c.oid IN (own.relation, pg_catalog.pg_partition_root(own.relation))
  WHERE own.pid = waiter.pid AND CASE WHEN waiter.relation IS NOT NULL THEN own.relation = waiter.relation
                                      ELSE own.locktype = 'tuple' OR own.mode = 'RowExclusiveLock' END))
FROM locks waiter WHERE NOT waiter.granted AND {pid} = ANY (pg_catalog.pg_blocking_pids(waiter.pid))
"""
_RELATIONS = "SELECT pg_catalog.json_agg(relname) FROM pg_catalog.pg_class WHERE oid >= 16384 OR relname ~ '^pg_'"


def lowered(names: list[str] | None) -> frozenset[str]:
    return frozenset(name.lower() for name in names or ())


class Lookout:
    """It connects only if the work takes a while."""

    def __init__(self, location: str, stop: threading.Event, pid: int, watcher: Watcher) -> None:
        self.watcher = watcher
        self._location = location
        self._stop = stop
        self._pid = pid
        self._connection: PostgresConnection | None = None
        self._relations: frozenset[str] = frozenset()
        self._next_look = time.monotonic() + _FIRST_LOOK_SECONDS

    def look(self) -> None:
        """Raises `RetryableError` if the transaction is to let go."""
        if time.monotonic() < self._next_look:
            return
        try:
            waiting = self._ask()
        except (StatementError, TakebackError) as failure:
            self.close()
            self.watcher.cannot_watch(str(failure))
            self._next_look = time.monotonic() + _AFTER_FAILURE_SECONDS
            return
        if waiting.wanted and self.watcher.should_let_go(waiting):
            raise RetryableError(
                "other connections kept waiting for the plan's locks, so it let go of them. Make the statement "
                "quicker, or open the plan with the strategy `rehearsal`, which takes no lock before Apply"
            )
        self._next_look = time.monotonic() + _LOOK_SECONDS

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _ask(self) -> Waiting:
        if self._connection is None:
            self._connection = PostgresConnection(self._location, self._stop)
            self._connection.timeout = _ANSWER_SECONDS
            self._connection.script("SET application_name = 'takeback lookout'")
        wanted = self._connection.value(_WANTED.format(pid=self._pid)) or ()
        if wanted and not self._relations:
            self._relations = lowered(self._connection.value(_RELATIONS))
        return Waiting([lowered(names) for names in wanted], self._relations)
