"""Wakes threads that wait on a plan, in this replica and, through PostgreSQL's NOTIFY, in the others.

A notification is only a hint. Whoever is woken reads the database, and looks again after a while without one.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from takeback_plan.domain.change_kinds import ChangeKind
from takeback_shared.db.database import Database
from takeback_shared.errors import UnavailableError
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason

POLL_SECONDS = 1.0
_CHANNEL = "takeback_plans"
_NOTIFY = sa.select(sa.func.pg_notify(_CHANNEL, sa.bindparam("payload", type_=sa.String)))
_RECONNECT_SECONDS = 0.5
_POOLED_POLL_SECONDS = 0.2
log = logging.getLogger(__name__)


def stopping_error() -> UnavailableError:
    return UnavailableError(
        Reason.REPLICA_STOPPING, "This replica of the plan service is stopping. Send the request again."
    )


class PlanNotifier:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._replica = new_id()
        self._lock = threading.Lock()
        self._waiters: dict[str, dict[threading.Event, bool]] = {}
        """For each plan its waiters, and whether each wants every change."""
        self.work_due = threading.Event()
        self.stopping = threading.Event()

    @contextmanager
    def waiting(self, plan_id: str, *, every_change: bool) -> Iterator[threading.Event]:
        """An event that is set when the plan settles or, if asked, whenever it changes."""
        woken = threading.Event()
        with self._lock:
            self._waiters.setdefault(plan_id, {})[woken] = every_change
        try:
            yield woken
        finally:
            with self._lock:
                del self._waiters[plan_id][woken]
                if not self._waiters[plan_id]:
                    del self._waiters[plan_id]

    def announce(self, connection: sa.Connection, plan_id: str, kind: ChangeKind) -> None:
        """Tells the other replicas, when this transaction commits."""
        if not self._database.is_sqlite:
            connection.execute(_NOTIFY, {"payload": f"{self._replica} {plan_id} {kind}"})

    def deliver(self, plan_id: str, kind: ChangeKind) -> None:
        if kind is ChangeKind.QUEUED:
            self.work_due.set()
        with self._lock:
            for woken, every_change in self._waiters.get(plan_id, {}).items():
                if every_change or kind is ChangeKind.SETTLED:
                    woken.set()

    def stop(self) -> None:
        """Sends every waiter away."""
        self.stopping.set()
        self._wake_everyone()

    @contextmanager
    def listening(self) -> Iterator[None]:
        if self._database.is_sqlite:
            yield
            return
        listener = threading.Thread(target=self._listen, name="plan-notifier", daemon=True)
        listener.start()
        try:
            yield
        finally:
            self.stop()
            listener.join()

    def _listen(self) -> None:
        import psycopg  # Imported late: a local daemon never needs it.

        url = self._database.engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
        while not self.stopping.is_set():
            try:
                with psycopg.connect(url, autocommit=True, connect_timeout=10) as connection:
                    # A pooler gives its clients process ids of its own making.
                    if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
                        break
                    connection.execute(f"LISTEN {_CHANNEL}")
                    while not self.stopping.is_set():
                        for notice in connection.notifies(timeout=0.2):
                            self._hear(notice.payload)
            except psycopg.OperationalError as failure:
                log.warning("Not listening for other replicas' changes: %s", failure)
                self.stopping.wait(_RECONNECT_SECONDS)
        self._poll()

    def _poll(self) -> None:
        """Behind a pooler, LISTEN would stay with a session that other clients use, and they would be notified."""
        while not self.stopping.wait(_POOLED_POLL_SECONDS):
            self.work_due.set()
            self._wake_everyone()

    def _wake_everyone(self) -> None:
        with self._lock:
            for waiters in self._waiters.values():
                for woken in waiters:
                    woken.set()

    def _hear(self, payload: str) -> None:
        match payload.split():
            case [self._replica, *_]:
                pass
            case [_, plan_id, ChangeKind.CHANGED | ChangeKind.SETTLED | ChangeKind.QUEUED as kind, *_]:
                self.deliver(plan_id, ChangeKind(kind))
            case [_, plan_id, *_]:
                # A newer replica's kind could stand for anything, so everyone who might care looks.
                self.deliver(plan_id, ChangeKind.QUEUED)
                self.deliver(plan_id, ChangeKind.SETTLED)
            case _:
                log.warning("Passed over a notification that names no plan: %r", payload)
