"""Reads the queue of plans that wait for room on a sandbox replica."""

from __future__ import annotations

import sqlalchemy as sa

from takeback.plan.v1.plan_pb2 import PLAN_STATE_QUEUED
from takeback_plan.store.tables import plans
from takeback_shared import clock

# A refusal comes at once. A plan that has been asking for longer has its room, and only its copying is slow.
_ASKING_MICROSECONDS = 2_000_000
# For `IS NOT NULL`, SQLite would pass over the index and read every plan that there has been.
HAS_WORK = plans.c.due_time >= 0
_IN_QUEUE = (HAS_WORK, plans.c.line_time.is_not(None))
_QUEUED = plans.c.state == PLAN_STATE_QUEUED


def count_ahead(connection: sa.Connection, queued_since: int) -> int:
    """How many plans wait before one that joined at this time. With 0, before one that has yet to join."""
    asking = plans.c.update_time > clock.now() - _ASKING_MICROSECONDS
    query = sa.select(sa.func.count()).where(*_IN_QUEUE, _QUEUED | asking)
    if queued_since:
        query = query.where(plans.c.line_time < queued_since)
    return connection.execute(query).scalar_one()


def first_queued(connection: sa.Connection) -> str | None:
    query = sa.select(plans.c.plan_id).where(*_IN_QUEUE, _QUEUED).order_by(plans.c.line_time).limit(1)
    plan_id: str | None = connection.scalar(query)
    return plan_id
