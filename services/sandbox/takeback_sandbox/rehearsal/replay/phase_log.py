"""The durable record of the phases that an Apply has committed before its last one.

A phase is known by the recorded transaction with which it ends. So a fork, which has the same recordings, does not
run it again, and a rebased plan, whose new copy holds it, starts from its beginning.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from takeback.type.v1.workspace_pb2 import PhaseProgress
from takeback_sandbox.entries import Conflict, ConflictError
from takeback_sandbox.store.tables import phases
from takeback_shared.db.database import Database, changes_a_row
from takeback_shared.errors import AbortedError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason


class Phase(NamedTuple):
    recording_id: str
    transaction_number: int
    number: int
    proof: str
    """What it takes to learn its outcome. Empty once it is known to be committed."""


class PhaseLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def take_up(self, workspace_id: str, recording_ids: Sequence[str], count: int) -> list[Phase]:
        """The phases of these recordings, in order, which are the workspace's from now on.

        Raises `ConflictError` if it has committed others. Its recordings may be the same steps, run a second time.
        """
        of_recordings = phases.c.recording_id.in_(recording_ids)
        others = phases.select().filter_by(workspace_id=workspace_id).where(phases.c.phase_count > 0, ~of_recordings)
        with self._database.write() as connection:
            if connection.execute(others).first():
                problem = "was rehearsed without phases that an earlier Apply has committed, and might repeat them"
                raise ConflictError([Conflict(b"", problem)])
            connection.execute(
                phases.update().where(of_recordings).values(workspace_id=workspace_id, phase_count=count)
            )
            columns = (phases.c[name] for name in Phase._fields)
            rows = connection.execute(sa.select(*columns).where(of_recordings).order_by(phases.c.number))
            return [Phase(*row) for row in rows]

    def begin(self, workspace_id: str, phase: Phase, count: int) -> None:
        """Comes before its commit."""
        row = phase._asdict() | {"workspace_id": workspace_id, "phase_count": count}
        with self._database.write() as connection:
            if not changes_a_row(connection, self._database.insert(phases).on_conflict_do_nothing(), row):
                raise AbortedError(
                    Reason.APPLY_TAKEN_OVER,
                    "Another Apply is committing the same statements. Ask again for the result.",
                )
        fault_point("sandbox.phase.begun")

    def finish(self, phase: Phase) -> None:
        fault_point("sandbox.phase.committed")
        with self._database.write() as connection:
            connection.execute(phases.update().where(_is(phase)).values(proof=""))

    def forget(self, phase: Phase) -> None:
        """Nothing of it was committed."""
        with self._database.write() as connection:
            connection.execute(phases.delete().where(_is(phase)))

    def conclude(self, workspace_id: str) -> None:
        """Its last phase is committed too, or its plan starts over."""
        if self.progress(workspace_id):
            with self._database.write() as connection:
                connection.execute(phases.update().filter_by(workspace_id=workspace_id).values(phase_count=0))

    def progress(self, workspace_id: str) -> PhaseProgress | None:
        """None unless an Apply of the workspace has stopped part way."""
        query = phases.select().filter_by(workspace_id=workspace_id).where(phases.c.phase_count > 0)
        with self._database.read() as connection:
            last = connection.execute(query.order_by(phases.c.number.desc())).first()
        if last is None:
            return None
        committed = last.number - 1 if last.proof else last.number
        return PhaseProgress(committed=committed, count=last.phase_count, next_in_doubt=bool(last.proof))


def _is(phase: Phase) -> sa.ColumnElement[bool]:
    return sa.and_(phases.c.recording_id == phase.recording_id, phases.c.transaction_number == phase.transaction_number)
