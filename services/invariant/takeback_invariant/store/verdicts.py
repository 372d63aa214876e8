"""The verdicts, each written once. Old ones may be deleted, since a plan's history has copies of its own."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import sqlalchemy as sa

from takeback.invariant.v1.verdict_pb2 import OUTCOME_PASSED, Verdict
from takeback_invariant.store.tables import verdicts
from takeback_shared import clock
from takeback_shared.auth.principal import Namespaces
from takeback_shared.db.database import Database
from takeback_shared.db.namespaces import is_within
from takeback_shared.db.prepared import Prepared
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason
from takeback_shared.rpc import paging

# A command also sees toolchains and the clock, which no tree records, so a pass does not stand for ever.
_REUSE_MICROSECONDS = 3600 * 1_000_000
_SWEEP_MICROSECONDS = 600 * 1_000_000
_DAY_MICROSECONDS = 86400 * 1_000_000
_DELETED_AT_ONCE = 5000
_INSERT = Prepared(verdicts.insert())
_PASSES = sa.select(verdicts.c.reuse_key, verdicts.c.message).where(
    verdicts.c.plan_id == sa.bindparam("plan_id"),
    verdicts.c.reuse_key.in_(sa.bindparam("keys", expanding=True)),
    verdicts.c.create_time > sa.bindparam("since"),
)


def check_label(label: str) -> str:
    if len(label) > 128 or not label.isprintable():
        raise InvalidArgumentError(Reason.INVALID_LABEL, "An id is up to 128 printable characters. Use a ULID.")
    return label


class VerdictTable:
    def __init__(self, database: Database, retention_days: float | None) -> None:
        self._database = database
        self._retention_days = retention_days
        self._next_sweep = 0

    def add(self, connection: sa.Connection, new: list[Verdict], keys: Sequence[bytes | None], namespace: str) -> None:
        """Only a pass that was really checked keeps its key: a failure may be fixed outside the trees."""
        rows = [
            {
                "plan_id": verdict.plan_id,
                "decision_id": verdict.decision_id,
                "reuse_key": key if verdict.outcome == OUTCOME_PASSED and not verdict.reused_verdict_id else None,
                "create_time": verdict.create_time.ToMicroseconds(),
                "message": verdict.SerializeToString(),
                "namespace": check_label(namespace),
            }
            for verdict, key in zip(new, keys, strict=True)
        ]
        self._delete_expired(connection)
        _INSERT.run_each(connection, rows)

    def recent_passes(self, plan_id: str, keys: Sequence[bytes | None]) -> dict[bytes | None, str]:
        """The ids of the plan's passes that still stand, by key."""
        values = {"plan_id": plan_id, "keys": list(filter(None, keys)), "since": clock.now() - _REUSE_MICROSECONDS}
        with self._database.read() as connection:
            return {key: Verdict.FromString(message).verdict_id for key, message in connection.execute(_PASSES, values)}

    def page(
        self, plan_id: str, only_decision: str, size: int, token: str, allowed: Namespaces
    ) -> tuple[list[Verdict], str]:
        if not check_label(plan_id):
            raise InvalidArgumentError(Reason.INVALID_LABEL, "Verdicts are listed by plan. Set `plan_id`.")
        after = paging.decode_token(token, paging.number_key) or 0
        size = paging.page_size(size)
        query = (
            sa.select(verdicts.c.position, verdicts.c.message)
            .where(verdicts.c.plan_id == plan_id, verdicts.c.position > after, is_within(verdicts.c.namespace, allowed))
            .order_by(verdicts.c.position)
        )
        if check_label(only_decision):
            query = query.where(verdicts.c.decision_id == only_decision)
        with self._database.read() as connection:
            rows = connection.execute(query.limit(size + 1)).all()
        return paging.page_of(((row.position, Verdict.FromString(row.message)) for row in rows), size)

    def prune(self, stopping: threading.Event) -> str | None:
        """Any number of replicas may do so at once."""
        deleted = 0
        while not stopping.is_set():
            with self._database.write() as connection:
                count = self._delete_some_expired(connection)
            deleted += count
            if count < _DELETED_AT_ONCE:
                return f"{deleted} verdicts"
        return None

    def _delete_expired(self, connection: sa.Connection) -> None:
        now = clock.now()
        if self._retention_days is None or now < self._next_sweep:
            return
        if self._delete_some_expired(connection) < _DELETED_AT_ONCE:
            self._next_sweep = now + _SWEEP_MICROSECONDS

    def _delete_some_expired(self, connection: sa.Connection) -> int:
        assert self._retention_days is not None
        cutoff = clock.now() - int(self._retention_days * _DAY_MICROSECONDS)
        old = sa.select(verdicts.c.position).where(verdicts.c.create_time < cutoff).limit(_DELETED_AT_ONCE)
        unclaimed = old.with_for_update(skip_locked=True)
        return connection.execute(verdicts.delete().where(verdicts.c.position.in_(unclaimed))).rowcount
