"""Wakes threads that wait on a plan, whichever replica changes it.

A notification is only a hint. Whoever is woken reads the database, and looks again after a while without one.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import sqlalchemy as sa

from takeback_plan.domain.change_kinds import ChangeKind
from takeback_plan.runtime.other_replicas import OtherReplicas
from takeback_shared.db.database import Database
from takeback_shared.errors import UnavailableError
from takeback_shared.reasons import Reason

POLL_SECONDS = 1.0


def stopping_error() -> UnavailableError:
    return UnavailableError(
        Reason.REPLICA_STOPPING, "This replica of the plan service is stopping. Send the request again."
    )


class Waiter(threading.Event):
    """It hears from other replicas only once it really waits, which most never do for another replica's work."""

    def __init__(self, plan_id: str, before_waiting: Callable[[Waiter], None], *, every_change: bool) -> None:
        super().__init__()
        self.plan_id = plan_id
        self.every_change = every_change
        self.hears_other_replicas = False
        self._before_waiting = before_waiting

    def wait(self, timeout: float | None = None) -> bool:
        self._before_waiting(self)
        return super().wait(timeout)


class PlanNotifier:
    def __init__(self, database: Database) -> None:
        # A SQLite file has one replica.
        self._others = None if database.is_sqlite else OtherReplicas(database, self)
        self._lock = threading.Lock()
        self._waiters: dict[str, set[Waiter]] = {}
        self._workers: Counter[str] = Counter()
        """How many of this replica's workers have each plan. One that is superseded may still be at work."""
        self.work_due = threading.Event()
        self.stopping = threading.Event()

    @contextmanager
    def waiting(self, plan_id: str, *, every_change: bool) -> Iterator[Waiter]:
        """An event that is set when the plan settles or, if asked, whenever it changes."""
        waiter = Waiter(plan_id, self._follow_if_needed, every_change=every_change)
        with self._lock:
            self._waiters.setdefault(plan_id, set()).add(waiter)
        try:
            yield waiter
        finally:
            with self._lock:
                self._waiters[plan_id].remove(waiter)
                if not self._waiters[plan_id]:
                    del self._waiters[plan_id]

    def worker_began(self, plan_id: str) -> None:
        with self._lock:
            self._workers[plan_id] += 1

    def worker_ended(self, plan_id: str) -> None:
        """If it has not settled the plan, the waiters must now look to the other replicas."""
        with self._lock:
            self._workers -= Counter([plan_id])
        self.deliver(plan_id, ChangeKind.SETTLED)

    def announce(self, connection: sa.Connection, plan_id: str, kind: ChangeKind) -> None:
        """Tells the other replicas, when this transaction commits."""
        if self._others:
            self._others.announce(connection, plan_id, kind)

    def deliver(self, plan_id: str, kind: ChangeKind) -> None:
        if kind is ChangeKind.QUEUED:
            self.work_due.set()
        with self._lock:
            for waiter in self._waiters.get(plan_id, ()):
                if waiter.every_change or kind is ChangeKind.SETTLED:
                    waiter.set()

    def wake_everyone(self) -> None:
        self.work_due.set()
        with self._lock:
            for waiters in self._waiters.values():
                for waiter in waiters:
                    waiter.set()

    def stop(self) -> None:
        """Sends every waiter away."""
        self.stopping.set()
        self.wake_everyone()

    def listening(self) -> AbstractContextManager[None]:
        return self._others.listening() if self._others else nullcontext()

    def plans_to_follow(self) -> set[str]:
        with self._lock:
            return {each.plan_id for waiters in self._waiters.values() for each in waiters if each.hears_other_replicas}

    def _follow_if_needed(self, waiter: Waiter) -> None:
        if self._others is None or waiter.hears_other_replicas or waiter.is_set() or self.stopping.is_set():
            return
        with self._lock:
            if waiter.plan_id in self._workers and not waiter.every_change:
                return
            waiter.hears_other_replicas = True
        self._others.follow_more()
