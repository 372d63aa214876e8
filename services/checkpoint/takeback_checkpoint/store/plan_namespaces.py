"""Which namespace each plan belongs to, and with it its checkpoints. A plan that has no row belongs to none."""

from __future__ import annotations

import threading
from collections.abc import Mapping

import sqlalchemy as sa
from cachetools import LRUCache

from takeback.checkpoint.v1.retention_pb2 import MeasureNamespaceResponse
from takeback_checkpoint.store.tables import checkpoints, plan_namespaces
from takeback_shared.auth.principal import Namespaces
from takeback_shared.db.database import Database
from takeback_shared.db.namespaces import is_within
from takeback_shared.db.prepared import Prepared

_PLANS_REMEMBERED = 10_000
_IS_ITS_PLAN = plan_namespaces.c.plan_id == checkpoints.c.plan_id
_TOTALS = sa.select(sa.func.count().label("checkpoints"), sa.func.sum(checkpoints.c.stored_bytes).label("stored_bytes"))
_USAGE = Prepared(
    _TOTALS.select_from(plan_namespaces.join(checkpoints, _IS_ITS_PLAN)).where(
        plan_namespaces.c.namespace == sa.bindparam("namespace")
    )
)


def is_checkpoint_within(allowed: Namespaces) -> sa.ColumnElement[bool]:
    if allowed.is_all:
        return sa.true()
    return sa.exists().where(_IS_ITS_PLAN, is_within(plan_namespaces.c.namespace, allowed))


class PlanNamespaceTable:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._insert = Prepared(database.insert(plan_namespaces).on_conflict_do_nothing())
        self._assigned: LRUCache[str, bool] = LRUCache(_PLANS_REMEMBERED)
        """Plans whose row is committed, which spares all but a plan's first checkpoint a statement."""
        self._lock = threading.Lock()

    def assign(self, connection: sa.Connection, namespaces: Mapping[str, str]) -> None:
        """By plan id. A plan keeps the first namespace that it is given."""
        for plan_id, namespace in sorted(namespaces.items()):
            with self._lock:
                is_known = self._assigned.get(plan_id, False)
            if plan_id and namespace and not is_known:
                self._insert.run(connection, {"plan_id": plan_id, "namespace": namespace})

    def note_committed(self, plan_id: str) -> None:
        with self._lock:
            self._assigned[plan_id] = True

    def measure(self, namespace: str) -> MeasureNamespaceResponse:
        with self._database.read() as connection:
            [row] = _USAGE.all(connection, {"namespace": namespace})
        return MeasureNamespaceResponse(stored_bytes=int(row.stored_bytes or 0), checkpoint_count=row.checkpoints)

    def measure_where(self, condition: sa.ColumnElement[bool]) -> MeasureNamespaceResponse:
        with self._database.read() as connection:
            count, stored_bytes = connection.execute(_TOTALS.select_from(checkpoints).where(condition)).one()
        return MeasureNamespaceResponse(stored_bytes=int(stored_bytes or 0), checkpoint_count=count)
