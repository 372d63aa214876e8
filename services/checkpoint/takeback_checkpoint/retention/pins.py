"""Which plans hold which checkpoints."""

from __future__ import annotations

from collections.abc import Iterable

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback_checkpoint.batches import batches
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.checkpoints import resolve_checkpoint_id
from takeback_checkpoint.store.objects import IDS_PER_QUERY
from takeback_checkpoint.store.tables import checkpoints, pins, releases
from takeback_shared import clock
from takeback_shared.db.database import Database
from takeback_shared.ids import is_id

_MAX_NAMED = 10_000
_PROVISIONAL = "provisional:"


class Pins:
    def __init__(self, database: Database) -> None:
        self._pin = database.insert(pins).on_conflict_do_nothing()
        self._release = database.insert(releases).on_conflict_do_nothing()

    def pin(self, connection: sa.Connection, plan_id: str, checkpoint_ids: Iterable[str]) -> None:
        lock.share(connection)
        column = checkpoints.c.checkpoint_id
        for batch in batches(sorted(checkpoint_ids), IDS_PER_QUERY):
            full_ids = [each for each in batch if is_id(each)]
            existing = set(connection.scalars(sa.select(column).where(column.in_(full_ids))))
            found = [each if each in existing else resolve_checkpoint_id(connection, each) for each in batch]
            connection.execute(self._pin, [{"checkpoint_id": each, "plan_id": plan_id} for each in found])

    def pin_provisionally(self, connection: sa.Connection, plan_id: str, checkpoint_ids: Iterable[str]) -> None:
        """Nothing needs to release these, so a crash before the plan is stored keeps no checkpoint for good."""
        self.pin(connection, _PROVISIONAL + plan_id, checkpoint_ids)
        self.release(connection, _PROVISIONAL + plan_id)

    def release(self, connection: sa.Connection, plan_id: str) -> None:
        connection.execute(self._release, {"plan_id": plan_id, "release_time": clock.now()})


def expired(cutoff: int) -> sa.ColumnElement[bool]:
    """Holds for a checkpoint that was taken, and released by every plan that holds it, by `cutoff`."""

    def released(plan_id: sa.ColumnElement[str]) -> sa.Exists:
        release = sa.exists().where(releases.c.plan_id == plan_id, releases.c.release_time <= cutoff)
        return release.correlate_except(releases)

    pinned = sa.exists().where(pins.c.checkpoint_id == checkpoints.c.checkpoint_id, ~released(pins.c.plan_id))
    released_by_own_plan = (checkpoints.c.plan_id == "") | released(checkpoints.c.plan_id)
    return (checkpoints.c.create_time <= cutoff) & released_by_own_plan & ~pinned


def provisionally_pinned(since: int) -> sa.ColumnElement[bool]:
    """Holds for a checkpoint that was pinned since then for a new plan, which has not ended."""
    own = releases.alias()
    plans = releases.alias()
    has_ended = sa.exists().where(plans.c.plan_id == sa.func.substr(pins.c.plan_id, len(_PROVISIONAL) + 1))
    return sa.exists().where(
        pins.c.checkpoint_id == checkpoints.c.checkpoint_id,
        pins.c.plan_id.startswith(_PROVISIONAL),
        own.c.plan_id == pins.c.plan_id,
        own.c.release_time > since,
        ~has_ended.correlate_except(plans),
    )


def needed_by_no_open_plan(connection: sa.Connection, now: int, grace: int) -> sa.ColumnElement[bool]:
    """A recent checkpoint with no plan may serve an open plan, unless it is of an ended plan's workspace."""
    is_recent_and_unlabelled = (checkpoints.c.plan_id == "") & (checkpoints.c.create_time > now - grace)
    bodies = connection.scalars(sa.select(checkpoints.c.body).where(is_recent_and_unlabelled).limit(_MAX_NAMED)).all()
    of_ended_plans = [
        checkpoint.checkpoint_id
        for checkpoint in map(Checkpoint.FromString, bodies)
        if connection.scalar(sa.select(sa.exists().where(releases.c.plan_id == checkpoint.workspace_id)))
    ]
    return expired(now) & (~is_recent_and_unlabelled | checkpoints.c.checkpoint_id.in_(of_ended_plans))
