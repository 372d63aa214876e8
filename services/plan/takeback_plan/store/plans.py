"""Plans' rows: reading, locking, saving and leasing them."""

from __future__ import annotations

import logging
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

import grpc
import sqlalchemy as sa
from cachetools import LRUCache
from google.protobuf.timestamp_pb2 import Timestamp

from takeback.plan.v1.decision_pb2 import Decision
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import (
    PLAN_STATE_PROCESSING,
    PLAN_STATE_QUEUED,
    Failure,
    ListPlansRequest,
    Plan,
    PlanDefinition,
)
from takeback_plan.domain.change_kinds import ChangeKind, kind_of_change
from takeback_plan.domain.namespaces import plan_namespace
from takeback_plan.domain.records import PlanDraft, PlanRecord
from takeback_plan.domain.state import ExecutorState
from takeback_plan.domain.transitions import claims
from takeback_plan.domain.transitions.events import stamp
from takeback_plan.store.capacity_queue import HAS_WORK, NAMESPACE
from takeback_plan.store.run_log import RunLog
from takeback_plan.store.tables import definitions, events, marks, plan_projects, plans, results
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared import clock
from takeback_shared.auth.principal import Namespaces
from takeback_shared.db.database import Database
from takeback_shared.db.namespaces import is_within
from takeback_shared.db.prepared import Prepared
from takeback_shared.db.short_ids import resolve_id
from takeback_shared.db.stored import refuse_unknown_values
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError, error_for
from takeback_shared.ids import full_name, is_id, short_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.paging import decode_token, page_of, page_size, text_key

log = logging.getLogger(__name__)
_SYSTEM = "takeback"
_DEFINITIONS_CACHED = 256
_ROW = sa.select(plans.c.plan_id, plans.c.body, plans.c.work, plans.c.epoch)
_BY_ID = _ROW.where(plans.c.plan_id == sa.bindparam("id"))
_READ = Prepared(_BY_ID)
_LOCK = Prepared(_BY_ID.with_for_update(key_share=True))
_NEXT_ARRIVAL = sa.select(sa.func.coalesce(sa.func.max(events.c.arrival), 0) + 1).where(events.c.position.is_(None))
_INSERT_RESULT = Prepared(results.insert())
_EVENTS = Prepared(
    sa.select(events.c.number, events.c.body)
    .where(events.c.plan_id == sa.bindparam("id"), events.c.number > sa.bindparam("after"))
    .order_by(events.c.number)
    .limit(sa.bindparam("limit"))
)
_RESULT = Prepared(
    sa.select(results.c.code, results.c.body).where(
        results.c.plan_id == sa.bindparam("id"), results.c.number == sa.bindparam("number")
    )
)


class Claim(NamedTuple):
    plan_id: str
    epoch: int


class Backlog(NamedTuple):
    """How many of one namespace's plans have work."""

    namespace: str
    working: int
    due: int
    due_and_queued: int
    oldest_due_time: int


class ChangeListener(Protocol):
    def announce(self, connection: sa.Connection, plan_id: str, kind: ChangeKind) -> None:
        """Called inside the transaction that saves a change."""

    def deliver(self, plan_id: str, kind: ChangeKind) -> None:
        """Called once that has committed."""


class PlanStore:
    def __init__(self, database: Database, listener: ChangeListener, lease_seconds: float) -> None:
        self.database = database
        self._listener = listener
        self._lease_microseconds = int(lease_seconds * 1e6)
        due = database.now() + sa.bindparam("due_in", type_=sa.BigInteger)
        update = plans.update().where(plans.c.plan_id == sa.bindparam("id")).values(due_time=due)
        self._update = Prepared(update)
        self._renew = update.where(plans.c.epoch == sa.bindparam("held"), plans.c.due_time.is_not(None))
        # A subquery is evaluated once, which lets the index serve a comparison with a running clock.
        is_due = plans.c.due_time <= sa.select(database.now()).scalar_subquery()
        is_readable = sa.tuple_(plans.c.plan_id, plans.c.epoch).not_in(sa.bindparam("unreadable", expanding=True))
        is_queued = plans.c.state == PLAN_STATE_QUEUED
        counted = (plans.c.state == PLAN_STATE_PROCESSING, is_due, is_due & is_queued)
        counts = [sa.func.count().filter(condition) for condition in counted]
        backlogs = sa.select(NAMESPACE, *counts, sa.func.min(plans.c.due_time))
        self._backlogs = backlogs.where(HAS_WORK, is_readable).group_by(NAMESPACE)
        # A plan that waits for a sandbox's room is queued, but only due now and then.
        waiting = is_due | is_queued
        self._count_queued = sa.select(sa.func.count()).where(HAS_WORK, waiting)
        due_in_namespace = _ROW.where(is_due, is_readable, sa.bindparam("namespace") == NAMESPACE)
        self._lock_due = (
            due_in_namespace.order_by(plans.c.due_time).limit(1).with_for_update(skip_locked=True, key_share=True)
        )
        arrival = {"arrival": _NEXT_ARRIVAL.scalar_subquery()} if database.is_sqlite else {}
        self._insert_event = Prepared(events.insert().values(arrival))
        self._insert_mark = Prepared(database.insert(marks).on_conflict_do_nothing())
        self._definitions: LRUCache[str, PlanDefinition] = LRUCache(_DEFINITIONS_CACHED)
        self._definitions_lock = threading.Lock()
        self._unreadable: dict[str, int] = {}
        """Due plans that need a newer replica, each with the epoch at which it was found so."""

    @contextmanager
    def run_log(self) -> Iterator[RunLog]:
        with self.database.read() as connection:
            yield RunLog(connection)

    def read(self, given: str) -> PlanRecord:
        with self.database.read() as connection:
            return _find(connection, _READ, given)

    def decision(self, given: str) -> Decision:
        """As it was made, without its run."""
        with self.run_log() as run_log:
            return run_log.decision(given).decision

    def lock(self, connection: sa.Connection, given: str, by: str) -> PlanTransaction:
        return PlanTransaction(connection, _find(connection, _LOCK, given), by)

    def create(self, connection: sa.Connection, plan: PlanRecord, definition: PlanDefinition) -> PlanTransaction:
        key = {"plan_id": plan.plan_id}
        created = plan.public.create_time.ToMicroseconds()
        namespace = plan_namespace(plan.public, definition)
        connection.execute(plans.insert(), {**key, "create_time": created, "namespace": namespace, **_row(plan)})
        connection.execute(definitions.insert(), {**key, "body": definition.SerializeToString()})
        connection.execute(plan_projects.insert(), [{**key, "project": project} for project in plan.public.projects])
        return PlanTransaction(connection, plan, plan.public.created_by)

    @contextmanager
    def transaction(self, plan_id: str) -> Iterator[PlanTransaction]:
        """Locks, saves, commits and publishes a change that Takeback makes itself."""
        with self.database.write() as connection:
            tx = self.lock(connection, plan_id, _SYSTEM)
            yield tx
            self.save(tx)
        self.publish(tx.plan)

    def save(self, tx: PlanTransaction) -> None:
        """Writes the draft into its transaction, and renews the lease if a worker holds the plan."""
        plan = tx.plan
        stamp(plan, clock.now())
        self._update.run(tx.connection, {"id": plan.plan_id, "due_in": self._due_in(plan), **_row(plan)})
        self._insert_event.run_each(tx.connection, _event_rows(plan))
        self._insert_mark.run_each(tx.connection, _restore_point_rows(plan))
        _INSERT_RESULT.run_each(tx.connection, _result_rows(plan))
        self._listener.announce(tx.connection, plan.plan_id, kind_of_change(plan))

    def publish(self, plan: PlanDraft) -> None:
        """Wakes this replica's waiters, once the draft is committed."""
        self._listener.deliver(plan.plan_id, kind_of_change(plan))

    def backlogs(self) -> list[Backlog]:
        with self.database.read() as connection:
            rows = connection.execute(self._backlogs, {"unreadable": list(self._unreadable.items())})
            return [Backlog._make(row) for row in rows]

    def count_queued(self) -> int:
        with self.database.read() as connection:
            return connection.execute(self._count_queued).scalar_one()

    def lock_due(self, connection: sa.Connection, namespace: str, *, queued_too: bool) -> PlanTransaction | None:
        """The plan that has waited longest. One that only a newer replica can read is left for that replica."""
        query = self._lock_due if queued_too else self._lock_due.where(plans.c.state != PLAN_STATE_QUEUED)
        values = {"namespace": namespace}
        while row := connection.execute(query, {**values, "unreadable": list(self._unreadable.items())}).first():
            try:
                return PlanTransaction(connection, _record(row), _SYSTEM)
            except FailedPreconditionError as refusal:
                log.warning("%s", refusal)
                self._unreadable[row.plan_id] = row.epoch
        return None

    def renew(self, held: Collection[Claim]) -> None:
        # One plan a transaction: locking several could deadlock with another replica's renewals.
        for plan_id, epoch in held:
            with self.database.write() as connection:
                connection.execute(self._renew, {"id": plan_id, "held": epoch, "due_in": self._lease_microseconds})

    def hand_back(self, claim: Claim) -> None:
        """Lets any replica claim a plan at once, if this claim still has work on it."""
        with self.database.write() as connection:
            tx = self.lock(connection, claim.plan_id, _SYSTEM)
            if tx.plan.epoch == claim.epoch and tx.plan.needs_worker:
                claims.release(tx.plan)
                self.save(tx)

    def expire_leases(self) -> None:
        """Makes every plan that has work due. Those that are due already keep their order."""
        with self.database.write() as connection:
            connection.execute(plans.update().where(plans.c.due_time > self.database.now()).values(due_time=0))

    def result(self, plan_id: str, event_number: int) -> bytes | None:
        """The response that an intent ended with, or None if it has not ended. Its failure is raised."""
        with self.database.read() as connection:
            row = _RESULT.first(connection, {"id": plan_id, "number": event_number})
        if row is None:
            return None
        if row.code:
            failure = Failure.FromString(row.body)
            raise error_for(grpc.StatusCode[row.code], failure.reason, failure.message, **failure.metadata)
        return bytes(row.body)

    def events(self, plan_id: str, after: int, size: int) -> tuple[list[Event], str]:
        with self.database.read() as connection:
            rows = _EVENTS.all(connection, {"id": plan_id, "after": after, "limit": size + 1})
        return page_of(((row.number, Event.FromString(row.body)) for row in rows), size)

    def page(self, request: ListPlansRequest, allowed: Namespaces) -> tuple[list[Plan], str]:
        size = page_size(request.page_size)
        query = sa.select(plans.c.plan_id, plans.c.body).order_by(plans.c.plan_id.desc()).limit(size + 1)
        query = query.where(is_within(plans.c.namespace, allowed))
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
        with self._definitions_lock:
            definition = self._definitions.get(plan_id)
        if definition is None:
            with nullcontext(connection) if connection else self.database.read() as reading:
                body = reading.execute(sa.select(definitions.c.body).filter_by(plan_id=plan_id)).scalar_one()
            definition = PlanDefinition.FromString(body)
            with self._definitions_lock:
                self._definitions[plan_id] = definition
        return definition

    def namespace(self, tx: PlanTransaction) -> str:
        return plan_namespace(tx.plan.public, self.definition(tx.plan.plan_id, tx.connection))

    def _due_in(self, plan: PlanDraft) -> int | None:
        """In how many microseconds any worker may claim the plan. None if it has no work."""
        if plan.due_in is not None:
            return int(plan.due_in * 1e6)
        if plan.needs_worker:
            return self._lease_microseconds
        return None


def _find(connection: sa.Connection, query: Prepared, given: str) -> PlanRecord:
    row = query.first(connection, {"id": given}) if is_id(given) else None
    if row is None:
        plan_id = resolve_id(connection, plans.c.plan_id, given, "plan", "takeback plan list")
        [row] = query.all(connection, {"id": plan_id})
    return _record(row)


def _microseconds(time: Timestamp) -> int:
    try:
        return time.ToMicroseconds()
    except ValueError:
        raise InvalidArgumentError(
            Reason.INVALID_TIME, "A time is not within the years 1 to 9999. Give seconds since 1970, not milliseconds."
        ) from None


def _record(row: sa.Row[*tuple[Any, ...]]) -> PlanRecord:
    owner = f"Plan {short_id(row.plan_id)}"
    public = Plan.FromString(row.body)
    refuse_unknown_values(owner, public, "phase", "state", "actor")
    refuse_unknown_values(owner, public.waiting_for, "reason")
    return PlanRecord(public, ExecutorState.decode(row.work, owner), row.epoch)


def _row(plan: PlanRecord) -> dict[str, object]:
    return {
        "update_time": plan.public.update_time.ToMicroseconds(),
        "state": plan.public.state,
        "line_time": plan.executor.queued_since or None,
        "epoch": plan.epoch,
        "lineage_id": plan.executor.lineage_id,
        "body": plan.public.SerializeToString(),
        "work": plan.executor.encode(),
    }


def _event_rows(plan: PlanDraft) -> list[dict[str, object]]:
    return [{"plan_id": plan.plan_id, "number": each.number, "body": each.SerializeToString()} for each in plan.events]


def _restore_point_rows(plan: PlanDraft) -> list[dict[str, object]]:
    return [
        {
            "plan_id": plan.plan_id,
            "checkpoint_id": checkpoint_id,
            "position": point.position.encode(),
            "saved": point.saved,
        }
        for checkpoint_id, point in plan.restore_points.items()
    ]


def _result_rows(plan: PlanDraft) -> list[dict[str, object]]:
    return [
        {"plan_id": plan.plan_id, "number": each.event_number, "code": each.error_code, "body": each.body}
        for each in plan.results
    ]
