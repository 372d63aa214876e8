"""Which plans hold which checkpoints."""

from __future__ import annotations

from collections.abc import Iterable

import sqlalchemy as sa

from takeback_checkpoint.batches import batches
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.objects import IDS_PER_QUERY
from takeback_checkpoint.store.tables import checkpoints, pins, releases
from takeback_shared import clock
from takeback_shared.db.database import Database
from takeback_shared.db.short_ids import resolve_id
from takeback_shared.ids import is_id


class Pins:
    def __init__(self, database: Database) -> None:
        self._pin = database.insert(pins).on_conflict_do_nothing()
        self._release = database.insert(releases).on_conflict_do_nothing()

    def pin(self, connection: sa.Connection, plan_id: str, checkpoint_ids: Iterable[str]) -> None:
        lock.share(connection)
        column, hint = checkpoints.c.checkpoint_id, "takeback checkpoint list PLAN"
        for batch in batches(sorted(checkpoint_ids), IDS_PER_QUERY):
            whole = set(connection.scalars(sa.select(column).where(column.in_(list(filter(is_id, batch))))))
            found = [
                each if each in whole else resolve_id(connection, column, each, "checkpoint", hint) for each in batch
            ]
            connection.execute(self._pin, [{"checkpoint_id": each, "plan_id": plan_id} for each in found])

    def release(self, connection: sa.Connection, plan_id: str) -> None:
        connection.execute(self._release, {"plan_id": plan_id, "release_time": clock.now()})


def expired(cutoff: int) -> sa.ColumnElement[bool]:
    """Holds for a checkpoint that was taken, and let go by every plan that holds it, by `cutoff`."""

    def let_go(plan_id: sa.ColumnElement[str]) -> sa.Exists:
        ended = releases.c.plan_id == plan_id, releases.c.release_time <= cutoff
        return sa.exists().where(*ended).correlate_except(releases)

    pinned = sa.exists().where(pins.c.checkpoint_id == checkpoints.c.checkpoint_id, ~let_go(pins.c.plan_id))
    own = (checkpoints.c.plan_id == "") | let_go(checkpoints.c.plan_id)
    return (checkpoints.c.create_time <= cutoff) & own & ~pinned
