"""How plan replicas tell each other of changes, through PostgreSQL's NOTIFY.

The server commits transactions that notify one at a time, so a change is announced only if someone follows its plan.
A replica follows a plan by holding a shared advisory lock on it, which ends with its connection, and by listening on
the plan's own channel. Whoever saves a change tries for the same lock exclusively. If that fails, it notifies. If it
succeeds, nobody can begin to follow before the change is committed, and a new follower reads the plan anyway.

Only a plan that is left for any worker to claim is announced to every replica.
"""

from __future__ import annotations

import io
import logging
import os
import select
import threading
from collections.abc import Iterator, Set
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

import sqlalchemy as sa

from takeback_plan.domain.change_kinds import ChangeKind
from takeback_shared.db.database import Database
from takeback_shared.db.prepared import Prepared
from takeback_shared.ids import new_id

if TYPE_CHECKING:
    import psycopg

_EVERYONE = "takeback_plans"
_LOCK_SPACE = 1952541542
_NOTIFY = "SELECT pg_notify(:channel, :payload)"
_TELL_EVERYONE = Prepared(sa.text(_NOTIFY))
_TELL_FOLLOWERS = Prepared(sa.text(f"{_NOTIFY} WHERE NOT pg_try_advisory_xact_lock({_LOCK_SPACE}, hashtext(:plan_id))"))
_FOLLOW = f"SELECT pg_try_advisory_lock_shared({_LOCK_SPACE}, hashtext(%s))"
_UNFOLLOW = f"SELECT pg_advisory_unlock_shared({_LOCK_SPACE}, hashtext(%s))"
_RECONNECT_SECONDS = 0.5
_POLL_SECONDS = 0.2
_LOCK_RETRY_SECONDS = 0.005
log = logging.getLogger(__name__)


class Waiters(Protocol):
    """Those of this replica."""

    def plans_to_follow(self) -> Set[str]: ...

    def deliver(self, plan_id: str, kind: ChangeKind) -> None: ...

    def wake_everyone(self) -> None: ...


class OtherReplicas:
    def __init__(self, database: Database, waiters: Waiters) -> None:
        self._url = database.engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
        self._waiters = waiters
        self._replica = new_id()
        self._stopped = threading.Event()
        self._doorbell = io.FileIO(os.eventfd(0))

    def announce(self, connection: sa.Connection, plan_id: str, kind: ChangeKind) -> None:
        """They hear of it when this transaction commits."""
        payload = f"{self._replica} {plan_id} {kind}"
        if kind is ChangeKind.QUEUED:
            _TELL_EVERYONE.run(connection, {"channel": _EVERYONE, "payload": payload})
        else:
            _TELL_FOLLOWERS.run(connection, {"channel": _channel(plan_id), "payload": payload, "plan_id": plan_id})

    def follow_more(self) -> None:
        """Has the listener ask at once which plans to follow."""
        os.eventfd_write(self._doorbell.fileno(), 1)

    @contextmanager
    def listening(self) -> Iterator[None]:
        listener = threading.Thread(target=self._listen, name="other-replicas", daemon=True)
        listener.start()
        try:
            yield
        finally:
            self._stopped.set()
            self.follow_more()
            listener.join()
            self._doorbell.close()

    def _listen(self) -> None:
        # Imported late: a local daemon never needs them.
        import psycopg

        from takeback_shared.db.postgresql import is_behind_pooler

        while not self._stopped.is_set():
            try:
                with psycopg.connect(self._url, autocommit=True, connect_timeout=10) as connection:
                    if is_behind_pooler(connection):
                        break
                    self._listen_on(connection)
            except psycopg.OperationalError as failure:
                log.warning("Not listening for other replicas' changes: %s", failure)
                self._stopped.wait(_RECONNECT_SECONDS)
        # Behind a pooler, LISTEN would stay with a session that other clients use, and they would be notified.
        while not self._stopped.wait(_POLL_SECONDS):
            self._waiters.wake_everyone()

    def _listen_on(self, connection: psycopg.Connection[Any]) -> None:
        connection.execute(f"LISTEN {_EVERYONE}")
        events = select.poll()
        events.register(connection, select.POLLIN)
        events.register(self._doorbell, select.POLLIN)
        followed: set[str] = set()
        while not self._stopped.is_set():
            wanted = self._waiters.plans_to_follow()
            for plan_id in followed - wanted:
                connection.execute(_UNFOLLOW, [plan_id])
                connection.execute(f'UNLISTEN "{_channel(plan_id)}"')
                followed.remove(plan_id)
            followed |= {plan_id for plan_id in wanted - followed if self._follow(connection, plan_id)}
            for notice in connection.notifies(timeout=0):
                self._hear(notice.payload)
            seconds = _POLL_SECONDS if followed == wanted else _LOCK_RETRY_SECONDS
            if self._doorbell.fileno() in dict(events.poll(seconds * 1000)):
                os.eventfd_read(self._doorbell.fileno())

    def _follow(self, connection: psycopg.Connection[Any], plan_id: str) -> bool:
        """False while a change is being committed. Waiting for that could hold up the other plans' notices."""
        if connection.execute(_FOLLOW, [plan_id]).fetchone() != (True,):
            return False
        connection.execute(f'LISTEN "{_channel(plan_id)}"')
        self._waiters.deliver(plan_id, ChangeKind.SETTLED)  # It may have, since its waiters last looked.
        return True

    def _hear(self, payload: str) -> None:
        match payload.split():
            case [self._replica, *_]:
                pass
            case [_, plan_id, ChangeKind.CHANGED | ChangeKind.SETTLED | ChangeKind.QUEUED as kind, *_]:
                self._waiters.deliver(plan_id, ChangeKind(kind))
            case [_, plan_id, *_]:
                # A newer replica's kind could stand for anything, so everyone who might care looks.
                self._waiters.deliver(plan_id, ChangeKind.QUEUED)
                self._waiters.deliver(plan_id, ChangeKind.SETTLED)
            case _:
                log.warning("Passed over a notification that names no plan: %r", payload)


def _channel(plan_id: str) -> str:
    """A plan's id is a ULID, so it needs no escaping."""
    return f"takeback_plan_{plan_id}"
