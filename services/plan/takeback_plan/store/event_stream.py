"""The one order of all plans' events.

A number that an event got when it was inserted would not do: a transaction with a lower one can commit after a reader
has passed it. So an event is written with no position, and whoever reads the stream gives positions to those that have
committed, under a lock. Positions therefore become visible in order, and a decision waits for none of this.
"""

from __future__ import annotations

import re
import threading
import time
import zlib
from typing import NamedTuple

import sqlalchemy as sa

from takeback.plan.v1.history_pb2 import Event
from takeback_plan.store.tables import event_stream, events, plans
from takeback_shared.auth.principal import Namespaces
from takeback_shared.db.database import Database
from takeback_shared.db.namespaces import is_within
from takeback_shared.db.prepared import Prepared
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.reasons import Reason

POLL_SECONDS = 0.2
_PLACED_AT_ONCE = 1000
_READ_AT_ONCE = 200
_PRUNED_THROUGH = sa.select(event_stream.c.pruned_through)
_LAST = sa.select(events.c.position, events.c.body).where(events.c.position.is_not(None))
_LAST = _LAST.order_by(events.c.position.desc()).limit(1)
# With a join, SQLite would go through all of a namespace's events for each page.
_NAMESPACE = sa.select(plans.c.namespace).where(plans.c.plan_id == events.c.plan_id).scalar_subquery()
# A plan of release 0.1.0 gets its namespace a little later, and until then its team's readers would pass over it.
_UNPLACED = (
    sa.select(events.c.plan_id, events.c.number)
    .where(events.c.position.is_(None), _NAMESPACE.is_not(None))
    .order_by(events.c.arrival, events.c.plan_id, events.c.number)
)
_PLACE = Prepared(events.update().where(events.c.plan_id == sa.bindparam("id"), events.c.number == sa.bindparam("n")))


class Cursor(NamedTuple):
    """Just after the event at a position."""

    position: int
    checksum: int = 0
    """That event's, since a database that is restored from a backup gives later positions out again."""

    @classmethod
    def after(cls, position: int, body: bytes) -> Cursor:
        return cls(position, zlib.crc32(body))

    @classmethod
    def parse(cls, text: str) -> Cursor:
        found = re.fullmatch(r"([0-9]{1,18})-([0-9a-f]{8})", text)
        if found is None:
            raise InvalidArgumentError(
                Reason.INVALID_CURSOR, f"{text[:50]!r} is not a cursor. Give one that the stream of events has sent."
            )
        return cls(int(found[1]), int(found[2], 16))

    def __str__(self) -> str:
        return f"{self.position}-{self.checksum:08x}"


class StreamedEvent(NamedTuple):
    cursor: Cursor
    namespace: str
    event: Event


class Page(NamedTuple):
    events: list[StreamedEvent]
    end: Cursor
    """Where to go on. It is past any events that the caller may not see."""
    is_last: bool


class EventStream:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._polling = threading.Lock()
        self._polled_end = 0
        self._next_poll = 0.0

    def catch_up(self) -> None:
        """Gives a position to every event that has been committed."""
        with self._database.read() as connection:
            has_more = connection.execute(_UNPLACED.limit(1)).first() is not None
        while has_more:
            with self._database.write() as connection:
                lock_stream(connection)
                unplaced = connection.execute(_UNPLACED.limit(_PLACED_AT_ONCE)).all()
                for position, row in enumerate(unplaced, _end(connection).position + 1):
                    _PLACE.run(connection, {"id": row.plan_id, "n": row.number, "position": position})
            has_more = len(unplaced) == _PLACED_AT_ONCE

    def polled_end(self) -> int:
        """The last position, as of a moment ago. However many follow the stream, a replica asks only so often."""
        with self._polling:
            if time.monotonic() >= self._next_poll:
                self.catch_up()
                self._polled_end = self.end().position
                self._next_poll = time.monotonic() + POLL_SECONDS
            return self._polled_end

    def start(self) -> Cursor:
        with self._database.read() as connection:
            return Cursor(connection.execute(_PRUNED_THROUGH).scalar_one())

    def end(self) -> Cursor:
        with self._database.read() as connection:
            return _end(connection)

    def checked(self, cursor: Cursor) -> Cursor:
        with self._database.read() as connection:
            body = connection.scalar(sa.select(events.c.body).where(events.c.position == cursor.position))
            pruned_through = _require_kept(connection, cursor)
        if cursor.position > pruned_through and (body is None or Cursor.after(cursor.position, body) != cursor):
            raise InvalidArgumentError(
                Reason.INVALID_CURSOR,
                f"The cursor {cursor} is of another installation, or from after the backup that this one was restored "
                "from. Start again without one.",
            )
        return cursor

    def page(self, after: Cursor, allowed: Namespaces) -> Page:
        with self._database.read() as connection:
            end = _end(connection)
            query = (
                sa.select(events.c.position, events.c.body, _NAMESPACE.label("namespace"))
                .where(events.c.position > after.position, events.c.position <= end.position)
                .where(is_within(_NAMESPACE, allowed))
                .order_by(events.c.position)
            )
            rows = connection.execute(query.limit(_READ_AT_ONCE)).all()
            _require_kept(connection, after)  # Afterwards, so that no prune can come in between unnoticed.
        found = [
            StreamedEvent(Cursor.after(row.position, row.body), row.namespace, Event.FromString(row.body))
            for row in rows
        ]
        if len(found) == _READ_AT_ONCE:
            return Page(found, found[-1].cursor, is_last=False)
        return Page(found, end, is_last=True)


def lock_stream(connection: sa.Connection) -> int:
    """For whoever gives out positions, or deletes events. Returns the last position that has been pruned."""
    pruned_through: int = connection.execute(_PRUNED_THROUGH.with_for_update()).scalar_one()
    return pruned_through


def _end(connection: sa.Connection) -> Cursor:
    last = connection.execute(_LAST).first()
    pruned_through = connection.execute(_PRUNED_THROUGH).scalar_one()
    if last is None or last.position <= pruned_through:
        return Cursor(pruned_through)
    return Cursor.after(last.position, last.body)


def _require_kept(connection: sa.Connection, cursor: Cursor) -> int:
    """Returns the last position that has been pruned."""
    pruned_through: int = connection.execute(_PRUNED_THROUGH).scalar_one()
    if cursor.position < pruned_through:
        raise FailedPreconditionError(
            Reason.CURSOR_EXPIRED,
            f"Events after the cursor {cursor} have been pruned. List the plans to see how they stand, and start "
            "again without a cursor.",
        )
    return pruned_through
