"""Reads the queue of plans that wait for room on a sandbox replica."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

import sqlalchemy as sa

from takeback.plan.v1.plan_pb2 import PLAN_STATE_QUEUED
from takeback_plan.store.tables import plans
from takeback_shared import clock

# A refusal comes at once. A plan that has been asking for longer has its room, and only its copying is slow.
_ASKING_MICROSECONDS = 2_000_000
# For `IS NOT NULL`, SQLite would pass over the index and read every plan that there has been.
HAS_WORK = plans.c.due_time >= 0
# As an expression it has no index, which keeps a query of the plans with work from reading all of a namespace's.
NAMESPACE = sa.func.coalesce(plans.c.namespace, sa.literal_column("''"))
_IN_QUEUE = (HAS_WORK, plans.c.line_time.is_not(None))
_QUEUED = plans.c.state == PLAN_STATE_QUEUED


def count_ahead(connection: sa.Connection, queued_since: int, passed_over: Collection[str] = ()) -> int:
    """How many plans wait before one that joined at this time. With 0, before one that has yet to join."""
    asking = plans.c.update_time > clock.now() - _ASKING_MICROSECONDS
    query = sa.select(sa.func.count()).where(*_IN_QUEUE, _QUEUED | asking, NAMESPACE.not_in(passed_over))
    if queued_since:
        query = query.where(plans.c.line_time < queued_since)
    return connection.execute(query).scalar_one()


def place_to_join(connection: sa.Connection, namespace: str) -> int:
    """The time to queue by. Namespaces take turns: one's third plan, say, goes before any other's fourth."""
    queue = connection.execute(sa.select(NAMESPACE, plans.c.line_time).where(*_IN_QUEUE).order_by(plans.c.line_time))
    waiting = [(each, line_time) for each, line_time in queue]
    own = sum(each == namespace for each, _ in waiting)
    seen: Counter[str] = Counter()
    for each, line_time in waiting:
        seen[each] += 1
        if seen[namespace] == own and seen[each] > own + 1:
            return int(line_time) - 1
    return clock.now()


def first_queued(connection: sa.Connection) -> str | None:
    query = sa.select(plans.c.plan_id).where(*_IN_QUEUE, _QUEUED).order_by(plans.c.line_time).limit(1)
    plan_id: str | None = connection.scalar(query)
    return plan_id
