"""Deletes the rows of plans that ended long ago.

A fork shares its source's output and conversation, and both must know which side effects the other has had. So a plan
goes together with its whole lineage, in one transaction, once all of that is old enough.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from takeback.plan.v1.plan_pb2 import PLAN_STATE_APPLIED, PLAN_STATE_CANCELLED
from takeback_plan.store import tables
from takeback_plan.store.event_stream import EventStream, lock_stream
from takeback_plan.store.tables import event_stream, events, outputs, plans, replays, runs
from takeback_shared import clock
from takeback_shared.db.database import Database
from takeback_shared.faults import fault_point

_ROWS_AT_ONCE = 500
# Those that others refer to come last.
_TABLES_OF_A_PLAN = [table for table in reversed(tables.metadata.sorted_tables) if "plan_id" in table.c]


class PlanRetention:
    def __init__(self, database: Database, kept_microseconds: int) -> None:
        self._database = database
        self._kept_microseconds = kept_microseconds
        self._stream = EventStream(database)

    def prune(self, stopping: threading.Event) -> str | None:
        """Any number of replicas may do so at once."""
        cutoff = clock.now() - self._kept_microseconds
        # A plan has a due time until it has given up its workspace and its checkpoints.
        has_ended = plans.c.state.in_((PLAN_STATE_APPLIED, PLAN_STATE_CANCELLED)) & plans.c.due_time.is_(None)
        is_old = has_ended & (plans.c.update_time < cutoff)
        self._fill_in_lineages(stopping)
        self._stream.catch_up()
        deleted = 0
        for lineage_id in self._lineages_with_only(is_old):
            if stopping.is_set():
                return None
            deleted += self._delete_lineage(lineage_id, is_old)
        return f"{deleted} plans"

    def _fill_in_lineages(self, stopping: threading.Event) -> None:
        """Release 0.1.0 has it only in a plan's state."""
        unknown = sa.select(plans.c.plan_id, plans.c.work).where(plans.c.lineage_id.is_(None)).limit(_ROWS_AT_ONCE)
        while not stopping.is_set():
            with self._database.write() as connection:
                rows = connection.execute(unknown.with_for_update(skip_locked=True, key_share=True)).all()
                for plan_id, work in rows:
                    row = plans.update().where(plans.c.plan_id == plan_id)
                    connection.execute(row.values(lineage_id=json.loads(work)["lineage_id"]))
            if len(rows) < _ROWS_AT_ONCE:
                return

    def _lineages_with_only(self, is_old: sa.ColumnElement[bool]) -> Iterator[str]:
        query = sa.select(plans.c.lineage_id).group_by(plans.c.lineage_id).order_by(plans.c.lineage_id)
        query = query.having(sa.func.min(sa.case((is_old, 1), else_=0)) == 1).limit(_ROWS_AT_ONCE)
        after = ""
        while True:
            with self._database.read() as connection:
                page = connection.scalars(query.where(plans.c.lineage_id > after)).all()
            if not page:
                return
            yield from page
            after = page[-1]

    def _delete_lineage(self, lineage_id: str, is_old: sa.ColumnElement[bool]) -> int:
        """Returns how many plans that was. What is in use is left for the next prune."""
        is_member = plans.c.lineage_id == lineage_id
        with self._database.write() as connection:
            old = sa.select(plans.c.plan_id).where(is_member, is_old).with_for_update(skip_locked=True)
            plan_ids = connection.scalars(old).all()
            # A fork is made under its source's lock, so none can come after this look.
            possible_members = sa.select(sa.func.count()).where(is_member | plans.c.lineage_id.is_(None))
            if not plan_ids or connection.scalar(possible_members) != len(plan_ids):
                return 0
            if not _cut_stream(connection, plan_ids):
                return 0
            for plan_id in plan_ids:
                _delete_plan(connection, plan_id)
            fault_point("plan.prune.deleted")
        return len(plan_ids)


def _cut_stream(connection: sa.Connection, plan_ids: Sequence[str]) -> bool:
    """Has it begin after these plans' events. False if some have no position yet, and would go unnoticed."""
    pruned_through = lock_stream(connection)
    positions = sa.select(sa.func.count() - sa.func.count(events.c.position), sa.func.max(events.c.position))
    unplaced, last = connection.execute(positions.where(events.c.plan_id.in_(plan_ids))).one()
    if not unplaced:
        connection.execute(event_stream.update().values(pruned_through=max(pruned_through, last)))
    return not unplaced


def _delete_plan(connection: sa.Connection, plan_id: str) -> None:
    its_runs = sa.select(runs.c.run_id).where(runs.c.plan_id == plan_id)
    connection.execute(outputs.delete().where(outputs.c.output_id.in_(its_runs)))
    # A replay's id is the plan's, a dash and a number, and a dot comes just after a dash.
    connection.execute(replays.delete().where(replays.c.replay_id > f"{plan_id}-", replays.c.replay_id < f"{plan_id}."))
    for table in _TABLES_OF_A_PLAN:
        connection.execute(table.delete().where(table.c.plan_id == plan_id))
