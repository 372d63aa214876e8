"""The record of which replica holds each workspace, and of the real folders that workspaces change in place."""

from __future__ import annotations

import threading
from pathlib import Path

import sqlalchemy as sa

from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_sandbox.errors import stale_epoch, workspace_lost
from takeback_sandbox.resources.location import overlap
from takeback_sandbox.settings import Settings
from takeback_sandbox.store.tables import claims, workspaces
from takeback_sandbox.workspaces.replicas import Replicas
from takeback_shared import clock
from takeback_shared.db.database import Database, changes_a_row
from takeback_shared.errors import FailedPreconditionError, ResourceExhaustedError
from takeback_shared.reasons import Reason


class Placement:
    def __init__(self, database: Database, replicas: Replicas, settings: Settings) -> None:
        self._database = database
        self._replicas = replicas
        self._replica = settings.replica
        self._capacity = settings.max_workspaces
        self._here = sa.and_(workspaces.c.replica == self._replica, workspaces.c.is_open)
        # Only this process places workspaces on this replica.
        self._counting = threading.Lock()

    def epoch_of(self, workspace_id: str) -> int:
        with self._database.read() as connection:
            return connection.scalar(sa.select(workspaces.c.epoch).filter_by(workspace_id=workspace_id)) or 0

    def is_here(self, workspace_id: str) -> bool:
        """A folder for a workspace that has since been closed, or rebuilt elsewhere, is out of date."""
        query = sa.select(workspaces.c.is_open).where(self._here, workspaces.c.workspace_id == workspace_id)
        with self._database.read() as connection:
            return bool(connection.scalar(query))

    def held(self) -> dict[str, bool]:
        """This replica's workspaces, each with whether it may be freed."""
        query = sa.select(workspaces.c.workspace_id, workspaces.c.is_disposable).where(self._here)
        with self._database.read() as connection:
            return {row.workspace_id: row.is_disposable for row in connection.execute(query)}

    def place(
        self,
        ref: WorkspaceRef,
        plan_id: str,
        *,
        claimed: list[Path],
        copied: list[Path],
        disposable: bool,
        beyond_capacity: bool,
    ) -> None:
        """Records a workspace as this replica's, with the folders that it changes. None may be another's."""
        others = sa.select(sa.func.count()).where(self._here, workspaces.c.workspace_id != ref.workspace_id)
        with self._counting, self._database.write() as connection:
            if beyond_capacity or connection.execute(others).scalar_one() < self._capacity:
                self._record(connection, ref, is_open=True, plan_id=plan_id, is_disposable=disposable, close_time=None)
                if claimed and not self._database.is_sqlite:
                    connection.execute(sa.text("LOCK TABLE claims IN EXCLUSIVE MODE"))
                _refuse_claimed(connection, ref.workspace_id, [*claimed, *copied])
                for folder in claimed:
                    claim = self._database.insert(claims).values(folder=str(folder), workspace_id=ref.workspace_id)
                    connection.execute(claim.on_conflict_do_nothing())
                return
        raise self.no_capacity()

    def keep(self, ref: WorkspaceRef) -> None:
        """Records the epoch of a workspace that is here."""
        same = (self._here, workspaces.c.workspace_id == ref.workspace_id, workspaces.c.epoch <= ref.epoch)
        with self._database.write() as connection:
            if not connection.execute(workspaces.update().where(*same).values(epoch=ref.epoch)).rowcount:
                raise stale_epoch()

    def vacate(self, workspace_id: str, epoch: int) -> None:
        """Frees a workspace's room. Its claims stay, since its work in place is still there."""
        highest = sa.case((workspaces.c.epoch < epoch, epoch), else_=workspaces.c.epoch)
        row = workspaces.update().where(self._here, workspaces.c.workspace_id == workspace_id)
        with self._database.write() as connection:
            connection.execute(row.values(is_open=False, epoch=highest))

    def release(self, ref: WorkspaceRef) -> None:
        with self._database.write() as connection:
            self._record(connection, ref, is_open=False, plan_id="", is_disposable=False, close_time=clock.now())
            connection.execute(claims.delete().where(claims.c.workspace_id == ref.workspace_id))

    def no_capacity(self) -> ResourceExhaustedError:
        if other := self._replicas.roomiest():
            return ResourceExhaustedError(
                Reason.NO_CAPACITY, f"This sandbox replica is full. Ask {other}.", replica=other
            )
        return ResourceExhaustedError(
            Reason.NO_CAPACITY,
            "There is no room for another workspace. Try again later, or raise TAKEBACK_MAX_WORKSPACES.",
        )

    def refer_to_roomier(self) -> None:
        """Callers' round robin alone can fall into step with their other calls, and fill one replica first."""
        room = self._capacity - len(self.held())
        if room > 0 and (other := self._replicas.roomiest(more_than=room + 1)):
            raise FailedPreconditionError(
                Reason.WORKSPACE_ELSEWHERE, f"Sandbox replica {other} has more room. Ask that one.", replica=other
            )

    def refuse_second_writer(self, workspace_id: str) -> None:
        """A copy can be rebuilt beside the old one, but two replicas must not work in the same real folder."""
        query = sa.select(workspaces.c.replica).join(claims).where(workspaces.c.workspace_id == workspace_id)
        with self._database.read() as connection:
            holder = connection.scalar(query.where(workspaces.c.is_open).limit(1))
        if holder and self._replicas.is_alive(holder):
            raise FailedPreconditionError(
                Reason.WORKSPACE_ELSEWHERE,
                f"Sandbox replica {holder} works on this in place. Ask that one.",
                replica=holder,
            )

    def refuse_claimed(self, workspace_id: str, folders: list[Path]) -> None:
        """Comes before a write to real resources, which a copy that was left behind by a move must not make."""
        if not self.is_here(workspace_id):
            raise workspace_lost()
        with self._database.read() as connection:
            _refuse_claimed(connection, workspace_id, folders)

    def _record(self, connection: sa.Connection, ref: WorkspaceRef, **values: object) -> None:
        values |= {"replica": self._replica, "epoch": ref.epoch}
        upsert = (
            self._database.insert(workspaces)
            .values(workspace_id=ref.workspace_id, **values)
            .on_conflict_do_update(index_elements=["workspace_id"], set_=values, where=workspaces.c.epoch <= ref.epoch)
        )
        if not changes_a_row(connection, upsert):
            raise stale_epoch()


def _refuse_claimed(connection: sa.Connection, workspace_id: str, folders: list[Path]) -> None:
    """Such a folder holds another plan's unreviewed work, and that plan's rollback would undo anything written."""
    others = (
        sa.select(claims.c.folder, workspaces.c.plan_id).join(workspaces).where(claims.c.workspace_id != workspace_id)
    )
    for claimed, plan_id in connection.execute(others).all():
        if any(overlap(Path(claimed), folder) for folder in folders):
            raise FailedPreconditionError(
                Reason.RESOURCE_BUSY,
                f"Plan {plan_id} is working in place in {claimed!r}. Apply or cancel that plan first.",
                plan=plan_id,
            )
