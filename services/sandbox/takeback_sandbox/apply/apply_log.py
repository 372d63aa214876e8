"""The durable log of each Apply: `staged → swapping → committing → applied | undone`."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from takeback.type.v1.workspace_pb2 import Receipt
from takeback_sandbox.apply.recovery_record import RecoveryRecord
from takeback_sandbox.store.tables import applies, workspaces
from takeback_shared.db.database import Database, changes_a_row
from takeback_shared.db.stored import unknown_format
from takeback_shared.errors import AbortedError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason

_EMPTY_RECORD = "{}"


class ApplyStage(StrEnum):
    STAGED = "staged"
    SWAPPING = "swapping"
    COMMITTING = "committing"
    APPLIED = "applied"
    UNDONE = "undone"


@dataclass
class Attempt:
    apply_id: str
    attempt_id: str
    stage: ApplyStage
    recovery: RecoveryRecord
    """What it takes to undo or finish the attempt."""
    receipt: Receipt
    is_settled: bool = False
    """Whether nothing is left to undo or clean up."""
    clean_up_failure: TakebackError | None = None
    """Why it has an outcome and is not settled, if this process has just tried. It is not stored."""


class ApplyLog:
    def __init__(self, database: Database, replica: str) -> None:
        self._database = database
        self._replica = replica

    def find(self, apply_id: str) -> Attempt | None:
        with self._database.read() as connection:
            row = connection.execute(applies.select().where(applies.c.apply_id == apply_id)).first()
        if row is None:
            return None
        owner = f"Apply {apply_id}"
        if row.state not in list(ApplyStage):
            raise unknown_format(owner, f"the stage {row.state!r}")
        recovery = RecoveryRecord.decode(row.notes, owner)
        receipt = Receipt.FromString(row.receipt)
        return Attempt(apply_id, row.attempt_id, ApplyStage(row.state), recovery, receipt, row.is_settled)

    def was_applied_and_settled(self, attempt_id: str) -> bool:
        query = sa.select(applies.c.is_settled).filter_by(attempt_id=attempt_id, state=ApplyStage.APPLIED)
        with self._database.read() as connection:
            return bool(connection.scalar(query))

    def plan_of(self, attempt: Attempt) -> str:
        """The label of its workspace, or once that is closed, the workspace's id."""
        query = (
            sa.select(workspaces.c.plan_id, workspaces.c.workspace_id)
            .join(applies, applies.c.workspace_id == workspaces.c.workspace_id)
            .where(applies.c.apply_id == attempt.apply_id)
        )
        with self._database.read() as connection:
            row = connection.execute(query).one()
        return str(row.plan_id or row.workspace_id)

    def unsettled(self, *, anywhere: bool = False) -> list[str]:
        """This replica's attempts, or with `anywhere` those of every replica."""
        query = sa.select(applies.c.apply_id).where(applies.c.is_settled == sa.false())
        if not anywhere:
            query = query.where(applies.c.replica == self._replica)
        with self._database.read() as connection:
            return list(connection.scalars(query))

    def begin(self, attempt: Attempt, workspace_id: str) -> None:
        """Comes before the first write to any resource, so that nothing is ever left there unrecorded."""
        values = {
            "attempt_id": attempt.attempt_id,
            "workspace_id": workspace_id,
            "replica": self._replica,
            "state": attempt.stage,
            "is_settled": False,
            "notes": attempt.recovery.encode().decode(),
            "receipt": attempt.receipt.SerializeToString(),
        }
        was_undone = sa.and_(
            applies.c.state == ApplyStage.UNDONE, applies.c.is_settled, applies.c.notes == _EMPTY_RECORD
        )
        insert = self._database.insert(applies).values(apply_id=attempt.apply_id, **values)
        self._write(insert.on_conflict_do_update(index_elements=["apply_id"], set_=values, where=was_undone), "staged")

    def advance(self, attempt: Attempt, stage: ApplyStage) -> None:
        self._write(self._update(attempt).values(state=stage, receipt=attempt.receipt.SerializeToString()), stage)
        attempt.stage = stage

    def mark_settled(self, attempt: Attempt) -> None:
        notes = RecoveryRecord(withdrawn=True).encode().decode() if attempt.recovery.withdrawn else _EMPTY_RECORD
        self._write(self._update(attempt).values(is_settled=True, notes=notes), "settled")

    def withdraw(self, apply_id: str, workspace_id: str, undone: Attempt | None) -> None:
        """Keeps an Apply that was undone, or never began, from being tried under this id."""
        recovery = undone.recovery if undone else RecoveryRecord()
        notes = recovery.replace(withdrawn=True).encode().decode()
        if undone is not None:
            self._write(self._update(undone).values(notes=notes), "withdrawn")
            return
        insert = self._database.insert(applies).values(
            apply_id=apply_id,
            attempt_id=new_id(),
            workspace_id=workspace_id,
            replica=self._replica,
            state=ApplyStage.UNDONE,
            is_settled=True,
            notes=notes,
            receipt=b"",
        )
        self._write(insert.on_conflict_do_nothing(), "withdrawn")

    def _update(self, attempt: Attempt) -> sa.Update:
        same = (applies.c.attempt_id == attempt.attempt_id, applies.c.state == attempt.stage)
        return applies.update().where(applies.c.apply_id == attempt.apply_id, *same)

    def _write(self, statement: sa.Insert | sa.Update, name: str) -> None:
        fault_point(f"sandbox.apply.before_{name}")
        with self._database.write() as connection:
            if not changes_a_row(connection, statement):
                raise AbortedError(
                    Reason.APPLY_TAKEN_OVER, "Another replica has taken over this Apply. Ask again for its result."
                )
        fault_point(f"sandbox.apply.after_{name}")
