"""Counts what a namespace's plans use, on all replicas together."""

from __future__ import annotations

import sqlalchemy as sa

from takeback.plan.v1.plan_pb2 import PLAN_STATE_APPLIED, PLAN_STATE_CANCELLED, PLAN_STATE_PROCESSING
from takeback_plan.store.capacity_queue import HAS_WORK, NAMESPACE
from takeback_plan.store.tables import plans
from takeback_shared.db.prepared import Prepared

_LOCK_CLASS = 0x7175_6F74
_NAME = sa.bindparam("namespace", type_=sa.String)
_LOCK = Prepared(sa.select(sa.func.pg_advisory_xact_lock(_LOCK_CLASS, sa.func.hashtext(_NAME)).label("locked")))
_COUNT = sa.select(sa.func.count().label("plans"))
_OPEN = Prepared(
    _COUNT.where(plans.c.namespace == _NAME, plans.c.state != PLAN_STATE_APPLIED, plans.c.state != PLAN_STATE_CANCELLED)
)
_WORKING = Prepared(_COUNT.where(HAS_WORK, NAMESPACE == _NAME, plans.c.state == PLAN_STATE_PROCESSING))


def count_open(connection: sa.Connection, namespace: str) -> int:
    """Inside a transaction. No other can count until this one ends, so what it adds is never overlooked."""
    return _locked_count(connection, _OPEN, namespace)


def count_working(connection: sa.Connection, namespace: str) -> int:
    """As `count_open`, for the plans that a worker holds."""
    return _locked_count(connection, _WORKING, namespace)


def _locked_count(connection: sa.Connection, query: Prepared, namespace: str) -> int:
    values = {"namespace": namespace}
    if connection.dialect.name != "sqlite":  # That has one writer at a time.
        _LOCK.run(connection, values)
    return int(query.first(connection, values).plans)
