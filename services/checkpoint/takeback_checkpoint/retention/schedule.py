"""Has one replica prune the store once in each interval, however often replicas come and go.

Two prunes at once are safe, but each reads the whole store. The lease only spares that.
"""

from __future__ import annotations

import threading

import sqlalchemy as sa

from takeback.checkpoint.v1.retention_pb2 import PruneResponse
from takeback_checkpoint.batches import batches
from takeback_checkpoint.caller import OwnWork
from takeback_checkpoint.retention.pins import expired
from takeback_checkpoint.retention.prune import Prune, PrunePeriods
from takeback_checkpoint.store.objects import IDS_PER_QUERY, ObjectStore
from takeback_checkpoint.store.tables import checkpoints, pins, plan_namespaces, prune_schedule, releases
from takeback_shared import clock
from takeback_shared.chores import repeating
from takeback_shared.db.database import changes_a_row
from takeback_shared.errors import CancelledError

LEASE_SECONDS = 60
_RETRY_SECONDS = 3600
_schedule = prune_schedule.c


class PruneSchedule:
    def __init__(
        self, store: ObjectStore, periods: PrunePeriods, interval_seconds: float, plans_kept_microseconds: int | None
    ) -> None:
        self.pause_seconds = min(interval_seconds, LEASE_SECONDS)
        """How often to ask whether it is due."""
        self._store = store
        self._database = store.database
        self._periods = periods
        self._interval_seconds = interval_seconds
        self._plans_kept_microseconds = plans_kept_microseconds

    def prune_if_due(self, stopping: threading.Event) -> str | None:
        is_due = _schedule.finish_time <= self._in(-self._interval_seconds)
        if not self._update(is_due & (_schedule.leased_until <= self._in(0)), leased_until=self._in(LEASE_SECONDS)):
            return None
        try:
            with repeating("prune's lease", lambda _: self._lease_for(LEASE_SECONDS), LEASE_SECONDS / 3):
                pruned = self._prune(stopping)
        except CancelledError:
            self._lease_for(0)
            return None
        except Exception:
            self._lease_for(min(self._interval_seconds, _RETRY_SECONDS))
            raise
        self._update(sa.true(), finish_time=self._in(0), leased_until=self._in(0))
        return f"{pruned.checkpoints_deleted} checkpoints and {pruned.bytes_freed} bytes"

    def _prune(self, stopping: threading.Event) -> PruneResponse:
        due = expired(clock.now() - self._periods.retention)
        pruned = Prune(self._store, due, self._periods.grace, OwnWork(stopping), in_one_sweep=False).run(dry_run=False)
        if self._plans_kept_microseconds is not None:
            # A checkpoint that was still being taken when its plan ended must find that it has.
            self._forget_plans(clock.now() - max(self._plans_kept_microseconds, self._periods.grace))
        return pruned

    def _forget_plans(self, released_before: int) -> None:
        """Those that have no checkpoint left, and hold none."""
        old = sa.select(releases.c.plan_id).where(releases.c.release_time < released_before)
        with self._database.read() as connection:
            gone = connection.scalars(old.except_(sa.select(checkpoints.c.plan_id), sa.select(pins.c.plan_id))).all()
        for batch in batches(gone, IDS_PER_QUERY):
            with self._database.write() as connection:
                for table in (plan_namespaces, releases):
                    connection.execute(table.delete().where(table.c.plan_id.in_(batch)))

    def _lease_for(self, seconds: float) -> None:
        self._update(sa.true(), leased_until=self._in(seconds))

    def _update(self, condition: sa.ColumnElement[bool], **values: sa.ColumnElement[int]) -> bool:
        with self._database.write() as connection:
            return changes_a_row(connection, prune_schedule.update().where(condition).values(values))

    def _in(self, seconds: float) -> sa.ColumnElement[int]:
        """On the database's clock, which all replicas share."""
        return self._database.now() + int(seconds * 1e6)
