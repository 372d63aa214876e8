"""The record of which replica holds each workspace, and of the real folders that workspaces change in place."""

from __future__ import annotations

from pathlib import Path

import sqlalchemy as sa

from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_sandbox.locations import overlap
from takeback_sandbox.tables import claims, workspaces
from takeback_sandbox.workspace import stale_epoch
from takeback_shared.database import Database
from takeback_shared.errors import FailedPreconditionError


class Placement:
    def __init__(self, database: Database, replica: str) -> None:
        self._database = database
        self._replica = replica

    def epoch_of(self, workspace_id: str) -> int:
        with self._database.read() as connection:
            return (
                connection.scalar(sa.select(workspaces.c.epoch).where(workspaces.c.workspace_id == workspace_id)) or 0
            )

    def is_here(self, workspace_id: str) -> bool:
        """A folder for a workspace that has since been closed, or rebuilt elsewhere, is out of date."""
        here = sa.and_(workspaces.c.workspace_id == workspace_id, workspaces.c.replica == self._replica)
        with self._database.read() as connection:
            return bool(connection.scalar(sa.select(workspaces.c.is_open).where(here)))

    def place(self, ref: WorkspaceRef, plan_id: str, in_place: list[Path]) -> None:
        with self._database.write() as connection:
            self._record(connection, ref, is_open=True, plan_id=plan_id)
            if in_place and not self._database.is_sqlite:
                connection.execute(sa.text("LOCK TABLE claims IN EXCLUSIVE MODE"))
            _refuse_claimed(connection, ref.workspace_id, in_place)
            for folder in in_place:
                claim = self._database.insert(claims).values(folder=str(folder), workspace_id=ref.workspace_id)
                connection.execute(claim.on_conflict_do_nothing())

    def release(self, ref: WorkspaceRef) -> None:
        with self._database.write() as connection:
            self._record(connection, ref, is_open=False, plan_id="")
            connection.execute(claims.delete().where(claims.c.workspace_id == ref.workspace_id))

    def refuse_claimed(self, workspace_id: str, folders: list[Path]) -> None:
        """Such a folder holds another plan's unreviewed work, and that plan's rollback would undo anything written."""
        with self._database.read() as connection:
            _refuse_claimed(connection, workspace_id, folders)

    def _record(self, connection: sa.Connection, ref: WorkspaceRef, is_open: bool, plan_id: str) -> None:
        values = {"replica": self._replica, "epoch": ref.epoch, "is_open": is_open, "plan_id": plan_id}
        upsert = (
            self._database.insert(workspaces)
            .values(workspace_id=ref.workspace_id, **values)
            .on_conflict_do_update(index_elements=["workspace_id"], set_=values, where=workspaces.c.epoch <= ref.epoch)
        )
        if connection.scalar(upsert.returning(workspaces.c.epoch)) is None:
            raise stale_epoch()


def _refuse_claimed(connection: sa.Connection, workspace_id: str, folders: list[Path]) -> None:
    others = (
        sa.select(claims.c.folder, workspaces.c.plan_id).join(workspaces).where(claims.c.workspace_id != workspace_id)
    )
    for claimed, plan_id in connection.execute(others).all():
        if any(overlap(Path(claimed), folder) for folder in folders):
            raise FailedPreconditionError(
                "RESOURCE_BUSY", f"Plan {plan_id} is working in place in {claimed!r}. Apply or cancel that plan first."
            )
