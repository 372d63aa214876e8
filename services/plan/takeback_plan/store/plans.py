"""Plans' rows: reading, locking, saving and leasing them."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import grpc
import sqlalchemy as sa
from google.protobuf.timestamp_pb2 import Timestamp

from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import PLAN_STATE_QUEUED, Failure, ListPlansRequest, Plan, PlanDefinition
from takeback_plan.domain.state import PlanRecord, Work
from takeback_plan.domain.wording import short
from takeback_plan.signals import News, Signals
from takeback_plan.store.edit import SYSTEM, Edit
from takeback_plan.store.line import HAS_WORK
from takeback_plan.store.runs import History
from takeback_plan.store.tables import definitions, events, marks, plan_projects, plans, results
from takeback_shared import clock
from takeback_shared.db.database import Database
from takeback_shared.db.short_ids import resolve_id
from takeback_shared.db.stored import refuse_unknown_values
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError, error_for
from takeback_shared.ids import full_name, is_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.paging import decode_token, page_of, page_size, text_key

log = logging.getLogger(__name__)
_DEFINITIONS_CACHED = 256
_ROW = sa.select(plans.c.plan_id, plans.c.body, plans.c.work, plans.c.epoch)
_READ = _ROW.where(plans.c.plan_id == sa.bindparam("id"))
_LOCK = _READ.with_for_update(key_share=True)
_INSERT_EVENT = events.insert()
_EVENTS = (
    sa.select(events.c.number, events.c.body)
    .where(events.c.plan_id == sa.bindparam("id"), events.c.number > sa.bindparam("after"))
    .order_by(events.c.number)
    .limit(sa.bindparam("limit"))
)
_RESULT = sa.select(results.c.code, results.c.body).where(
    results.c.plan_id == sa.bindparam("id"), results.c.number == sa.bindparam("number")
)


class PlanStore:
    def __init__(self, database: Database, signals: Signals, lease_seconds: float) -> None:
        self.database = database
        self._signals = signals
        self._lease = int(lease_seconds * 1e6)
        due = database.now() + sa.bindparam("due_in", type_=sa.BigInteger)
        self._update = plans.update().where(plans.c.plan_id == sa.bindparam("id")).values(due_time=due)
        self._renew = self._update.where(plans.c.epoch == sa.bindparam("held"), plans.c.due_time.is_not(None))
        # A subquery is evaluated once, which lets the index serve a comparison with a running clock.
        is_due = plans.c.due_time <= sa.select(database.now()).scalar_subquery()
        is_readable = sa.tuple_(plans.c.plan_id, plans.c.epoch).not_in(sa.bindparam("unreadable", expanding=True))
        self._due = _ROW.where(is_due, is_readable).order_by(plans.c.due_time).limit(1)
        # A plan that waits for a sandbox's room is queued, but only due now and then.
        waiting = sa.or_(is_due, plans.c.state == PLAN_STATE_QUEUED)
        self._count_queued = sa.select(sa.func.count()).where(HAS_WORK, waiting)
        self._lock_due = self._due.with_for_update(skip_locked=True, key_share=True)
        self._insert_mark = database.insert(marks).on_conflict_do_nothing()
        self._definitions: dict[str, PlanDefinition] = {}
        self._unreadable: dict[str, int] = {}
        """Due plans that need a newer replica, each with the epoch at which it was found so."""

    @contextmanager
    def history(self) -> Iterator[History]:
        with self.database.read() as connection:
            yield History(connection)

    def read(self, given: str) -> PlanRecord:
        with self.database.read() as connection:
            return _find(connection, _READ, given)

    def lock(self, connection: sa.Connection, given: str, by: str) -> Edit:
        return Edit(connection, _find(connection, _LOCK, given), by)

    def create(self, connection: sa.Connection, plan: PlanRecord, definition: PlanDefinition) -> Edit:
        view = plan.view
        row = {"create_time": view.create_time.ToMicroseconds(), **_row(plan)}
        connection.execute(plans.insert(), {"plan_id": view.plan_id, **row})
        connection.execute(definitions.insert(), {"plan_id": view.plan_id, "body": definition.SerializeToString()})
        connection.execute(plan_projects.insert(), [{"plan_id": view.plan_id, "project": p} for p in view.projects])
        return Edit(connection, plan, view.created_by)

    @contextmanager
    def editing(self, plan_id: str) -> Iterator[Edit]:
        with self.database.write() as connection:
            edit = self.lock(connection, plan_id, SYSTEM)
            yield edit
            self.save(edit)
        self.publish(edit)

    def save(self, edit: Edit) -> None:
        """Writes the edit into its transaction, and renews the lease if a worker holds the plan."""
        plan, view, connection = edit.plan, edit.view, edit.connection
        view.update_time.FromMicroseconds(clock.now())
        held = self._lease if plan.busy or plan.work.closing else None
        due_in = held if edit.due_in is None else int(edit.due_in * 1e6)
        connection.execute(self._update, {"id": view.plan_id, "due_in": due_in, **_row(plan)})
        for event in edit.events:
            event.phase, event.state = view.phase, view.state
        if edit.events:
            rows = [{"plan_id": view.plan_id, "number": e.number, "body": e.SerializeToString()} for e in edit.events]
            connection.execute(_INSERT_EVENT, rows)
        if edit.marks:
            rows = [
                {"plan_id": view.plan_id, "checkpoint_id": key, "position": position.encode(), "saved": saved}
                for key, (position, saved) in edit.marks.items()
            ]
            connection.execute(self._insert_mark, rows)
        self._signals.announce(connection, view.plan_id, _news(edit))

    def publish(self, edit: Edit) -> None:
        """Wakes this replica's waiters, once the edit is committed."""
        self._signals.deliver(edit.view.plan_id, _news(edit))

    def any_due(self) -> bool:
        with self.database.read() as connection:
            return connection.execute(self._due, {"unreadable": list(self._unreadable.items())}).first() is not None

    def count_queued(self) -> int:
        with self.database.read() as connection:
            return connection.execute(self._count_queued).scalar_one()

    def lock_due(self, connection: sa.Connection) -> Edit | None:
        """The plan that has waited longest. One that only a newer replica can read is left for that replica."""
        while row := connection.execute(self._lock_due, {"unreadable": list(self._unreadable.items())}).first():
            try:
                return Edit(connection, _record(row), SYSTEM)
            except FailedPreconditionError as refusal:
                log.warning("%s", refusal)
                self._unreadable[row.plan_id] = row.epoch
        return None

    def renew(self, held: Collection[tuple[str, int]]) -> None:
        # One plan a transaction: locking several could deadlock with another replica's renewals.
        for plan_id, epoch in held:
            with self.database.write() as connection:
                connection.execute(self._renew, {"id": plan_id, "held": epoch, "due_in": self._lease})

    def hand_back(self, plan_id: str, epoch: int) -> None:
        """Lets any replica claim a plan at once, if this epoch still has work on it."""
        with self.database.write() as connection:
            edit = self.lock(connection, plan_id, SYSTEM)
            if edit.plan.epoch == epoch and (edit.plan.busy or edit.work.closing):
                edit.release()
                self.save(edit)

    def expire_leases(self) -> None:
        """Makes every plan that has work due. Those that are due already keep their order."""
        with self.database.write() as connection:
            connection.execute(plans.update().where(plans.c.due_time > self.database.now()).values(due_time=0))

    def result(self, ticket: Event) -> bytes | None:
        """The response that an intent ended with, or None if it has not ended. Its failure is raised."""
        with self.database.read() as connection:
            row = connection.execute(_RESULT, {"id": ticket.plan_id, "number": ticket.number}).first()
        if row is not None and row.code:
            failure = Failure.FromString(row.body)
            raise error_for(grpc.StatusCode[row.code], failure.reason, failure.message)
        return None if row is None else bytes(row.body)

    def events(self, plan_id: str, after: int, size: int) -> tuple[list[Event], str]:
        with self.database.read() as connection:
            rows = connection.execute(_EVENTS, {"id": plan_id, "after": after, "limit": size + 1}).all()
        return page_of(((row.number, Event.FromString(row.body)) for row in rows), size)

    def page(self, request: ListPlansRequest) -> tuple[list[Plan], str]:
        size = page_size(request.page_size)
        query = sa.select(plans.c.plan_id, plans.c.body).order_by(plans.c.plan_id.desc()).limit(size + 1)
        if before := decode_token(request.page_token, text_key):
            query = query.where(plans.c.plan_id < before)
        if request.project:
            query = query.join(plan_projects).where(plan_projects.c.project == full_name(request.project, "project"))
        if request.states:
            query = query.where(plans.c.state.in_(list(request.states)))
        if request.HasField("created_after"):
            query = query.where(plans.c.create_time >= _microseconds(request.created_after))
        if request.HasField("created_before"):
            query = query.where(plans.c.create_time < _microseconds(request.created_before))
        with self.database.read() as connection:
            rows = connection.execute(query).all()
        return page_of(((row.plan_id, Plan.FromString(row.body)) for row in rows), size)

    def definition(self, plan_id: str, connection: sa.Connection | None = None) -> PlanDefinition:
        """What a plan froze. It never changes, so it is cached; callers must not alter it.

        Inside a transaction, pass its connection: waiting for a second one could exhaust the pool.
        """
        definition = self._definitions.get(plan_id)
        if definition is None:
            with nullcontext(connection) if connection else self.database.read() as reading:
                body = reading.execute(sa.select(definitions.c.body).filter_by(plan_id=plan_id)).scalar_one()
            if len(self._definitions) >= _DEFINITIONS_CACHED:
                self._definitions = {}
            definition = self._definitions[plan_id] = PlanDefinition.FromString(body)
        return definition


def _find(connection: sa.Connection, query: sa.Executable, given: str) -> PlanRecord:
    row = connection.execute(query, {"id": given}).first() if is_id(given) else None
    if row is None:
        plan_id = resolve_id(connection, plans.c.plan_id, given, "plan", "takeback plan list")
        row = connection.execute(query, {"id": plan_id}).one()
    return _record(row)


def _microseconds(time: Timestamp) -> int:
    try:
        return time.ToMicroseconds()
    except ValueError:
        raise InvalidArgumentError(
            Reason.INVALID_TIME, "A time is not within the years 1 to 9999. Give seconds since 1970, not milliseconds."
        ) from None


def _record(row: sa.Row[*tuple[Any, ...]]) -> PlanRecord:
    owner = f"Plan {short(row.plan_id)}"
    view = Plan.FromString(row.body)
    refuse_unknown_values(owner, view, "phase", "state", "actor")
    refuse_unknown_values(owner, view.waiting_for, "reason")
    return PlanRecord(view, Work.decode(row.work, owner), row.epoch)


def _row(plan: PlanRecord) -> dict[str, object]:
    return {
        "update_time": plan.view.update_time.ToMicroseconds(),
        "state": plan.view.state,
        "line_time": plan.work.line_time or None,
        "epoch": plan.epoch,
        "body": plan.view.SerializeToString(),
        "work": plan.work.encode(),
    }


def _news(edit: Edit) -> News:
    if edit.due_in == 0:
        return News.QUEUED
    return News.SETTLED if edit.plan.settled else News.CHANGED
