"""Each workspace's last checkpoint, from which its next capture starts. The table is called `positions`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback_checkpoint.store.tables import checkpoints, counters, positions
from takeback_checkpoint.tree.parts import Parts, stored_parts
from takeback_shared.db.database import Database, changes_a_row
from takeback_shared.db.prepared import Prepared
from takeback_shared.ids import new_id

# `counters` has one row, so there is a result even for a workspace that has no head.
_HEAD = Prepared(
    sa.select(
        counters.c.sweeps,
        counters.c.damage_reports,
        positions.c.version,
        positions.c.tokens,
        positions.c.damage_reports.label("damage_reports_then"),
        checkpoints.c.body,
    ).select_from(
        counters.outerjoin(positions, positions.c.workspace_id == sa.bindparam("id")).outerjoin(
            checkpoints, checkpoints.c.checkpoint_id == positions.c.checkpoint_id
        )
    )
)
_MOVE = Prepared(
    positions.update().where(
        positions.c.workspace_id == sa.bindparam("id"), positions.c.version == sa.bindparam("expected")
    )
)


@dataclass(frozen=True)
class WorkspaceHead:
    workspace_id: str
    version: str | None
    """Changes with each move. None before the first."""
    checkpoint: Checkpoint | None
    tokens: Mapping[str, str]
    """By resource, the sandbox's name for the checkpoint's state."""
    sweeps: int
    """How often the store had deleted something when this was read."""
    damage_reports: int
    """How often damage had been reported by then."""

    @property
    def parts(self) -> Parts:
        return stored_parts(self.checkpoint) if self.checkpoint else ()


class WorkspaceHeadTable:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._insert_first = database.insert(positions).on_conflict_do_nothing()

    def get(self, workspace_id: str) -> WorkspaceHead:
        with self._database.read() as connection:
            [row] = _HEAD.all(connection, {"id": workspace_id})
        checkpoint = Checkpoint.FromString(row.body) if row.body else None
        # After a report of damage, a full listing lets the workspace supply whatever it still has of what was lost.
        tokens_are_usable = checkpoint is not None and row.damage_reports_then == row.damage_reports
        return WorkspaceHead(
            workspace_id=workspace_id,
            version=row.version,
            checkpoint=checkpoint,
            tokens=row.tokens if tokens_are_usable else {},
            sweeps=row.sweeps,
            damage_reports=row.damage_reports,
        )

    def move(
        self, connection: sa.Connection, head: WorkspaceHead, checkpoint: Checkpoint, tokens: Mapping[str, str]
    ) -> WorkspaceHead | None:
        """Returns the new head. Returns None, and does nothing, if `head` has moved since it was read."""
        version = new_id()
        values = {
            "version": version,
            "checkpoint_id": checkpoint.checkpoint_id,
            "tokens": dict(tokens),
            "damage_reports": head.damage_reports,
        }
        if head.version is None:
            moved = changes_a_row(connection, self._insert_first, values | {"workspace_id": head.workspace_id})
        else:
            expected = {"id": head.workspace_id, "expected": head.version}
            moved = _MOVE.count(connection, values | expected) == 1
        if not moved:
            return None
        return replace(head, version=version, checkpoint=checkpoint, tokens=tokens)
