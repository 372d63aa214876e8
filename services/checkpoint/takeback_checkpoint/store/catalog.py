"""Checkpoint rows, where each workspace stands, and which source states have been seen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint, CheckpointPart
from takeback_checkpoint.store.tables import checkpoints, counters, pins, positions, sources
from takeback_shared.db.database import Database, changes_a_row
from takeback_shared.db.short_ids import resolve_id
from takeback_shared.ids import is_id, new_id
from takeback_shared.rpc import paging

_BODY = sa.select(checkpoints.c.body).where(checkpoints.c.checkpoint_id == sa.bindparam("id"))
_INSERT = checkpoints.insert()
_POSITION = sa.select(
    counters.c.sweeps,
    counters.c.damage_reports,
    positions.c.version,
    positions.c.tokens,
    positions.c.damage_reports,
    checkpoints.c.body,
).select_from(
    counters.outerjoin(positions, positions.c.workspace_id == sa.bindparam("id")).outerjoin(
        checkpoints, checkpoints.c.checkpoint_id == positions.c.checkpoint_id
    )
)
_MOVE = positions.update().where(
    positions.c.workspace_id == sa.bindparam("id"), positions.c.version == sa.bindparam("expected")
)
_SOURCE = (
    sa.select(sources.c.resource, sources.c.pack_lengths, checkpoints.c.body)
    .join_from(sources, checkpoints, checkpoints.c.checkpoint_id == sources.c.checkpoint_id)
    .where(sources.c.source_state == sa.bindparam("state"), sources.c.damage_reports == sa.bindparam("reports"))
)


@dataclass(frozen=True)
class Position:
    """A workspace's last checkpoint, with the tokens that name the same state to its sandboxes."""

    workspace_id: str
    version: str | None
    checkpoint: Checkpoint | None
    tokens: Mapping[str, str]
    # The store's counters when this was read.
    sweeps: int
    damage_reports: int


@dataclass(frozen=True)
class Source:
    """A part that holds a source state's files, and the length of each pack that held them then."""

    part: CheckpointPart
    pack_lengths: Mapping[str, int]


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._start = database.insert(positions).on_conflict_do_nothing()
        insert = database.insert(sources)
        self._remember = insert.on_conflict_do_update(
            index_elements=[sources.c.source_state],
            set_={name: insert.excluded[name] for name in sources.c.keys()[1:]},
        )

    def get(self, given: str, plan_id: str = "") -> Checkpoint:
        """Finds a checkpoint by its id, or by a unique prefix or suffix."""
        with self._database.read() as connection:
            body = connection.scalar(_BODY, {"id": given}) if is_id(given) else None
            checkpoint = Checkpoint.FromString(body) if body else None
            if checkpoint is not None and plan_id in ("", checkpoint.plan_id):
                return checkpoint
            within = [checkpoints.c.plan_id == plan_id] if plan_id else []
            hint = "takeback checkpoint list PLAN"
            full = resolve_id(connection, checkpoints.c.checkpoint_id, given, "checkpoint", hint, *within)
        return self.get(full)

    def has(self, connection: sa.Connection, checkpoint_id: str) -> bool:
        return connection.scalar(_BODY, {"id": checkpoint_id}) is not None

    def find_in_plan(self, given: str, plan_id: str) -> str:
        """The full id of a checkpoint that a plan took, or that it inherited and pinned."""
        column = checkpoints.c.checkpoint_id
        pinned = sa.exists().where(pins.c.checkpoint_id == column, pins.c.plan_id == plan_id)
        with self._database.read() as connection:
            hint = "takeback checkpoint list PLAN"
            return resolve_id(
                connection, column, given, "checkpoint", hint, (checkpoints.c.plan_id == plan_id) | pinned
            )

    def page(self, plan_id: str, decision_id: str, size: int, token: str) -> tuple[list[Checkpoint], str]:
        after = paging.decode_token(token, paging.number_key) or 0
        query = sa.select(checkpoints.c.sequence, checkpoints.c.body).where(
            checkpoints.c.plan_id == plan_id, checkpoints.c.sequence > after
        )
        if decision_id:
            query = query.where(checkpoints.c.decision_id == decision_id)
        with self._database.read() as connection:
            found = connection.execute(query.order_by(checkpoints.c.sequence).limit(size + 1)).all()
        # A checkpoint carries up to a thousand paths, and gRPC clients take 4 MiB by default.
        used = 0
        for count, row in enumerate(found[:size]):
            used += len(row.body)
            if count and used > 3 << 20:
                size = count
                break
        page, next_token = paging.cut_page(found, size, lambda row: row.sequence)
        return [Checkpoint.FromString(row.body) for row in page], next_token

    def position(self, workspace_id: str) -> Position:
        with self._database.read() as connection:
            sweeps, reports, version, tokens, reports_then, body = connection.execute(
                _POSITION, {"id": workspace_id}
            ).one()
        # After a report of damage, a full listing lets the workspace supply whatever it still has of what was lost.
        usable = tokens if body and reports_then == reports else {}
        return Position(workspace_id, version, Checkpoint.FromString(body) if body else None, usable, sweeps, reports)

    def move(
        self, connection: sa.Connection, position: Position, checkpoint: Checkpoint, tokens: Mapping[str, str]
    ) -> Position | None:
        """Sets a workspace's position. Returns None, and does nothing, if it has moved since it was read."""
        version = new_id()
        values = {
            "version": version,
            "checkpoint_id": checkpoint.checkpoint_id,
            "tokens": dict(tokens),
            "damage_reports": position.damage_reports,
        }
        if position.version is None:
            moved = changes_a_row(connection, self._start, values | {"workspace_id": position.workspace_id})
        else:
            expected = {"id": position.workspace_id, "expected": position.version}
            moved = connection.execute(_MOVE, values | expected).rowcount == 1
        if not moved:
            return None
        return Position(position.workspace_id, version, checkpoint, tokens, position.sweeps, position.damage_reports)

    def insert(self, connection: sa.Connection, checkpoint: Checkpoint) -> None:
        connection.execute(
            _INSERT,
            {
                "checkpoint_id": checkpoint.checkpoint_id,
                "plan_id": checkpoint.plan_id,
                "decision_id": checkpoint.decision_id,
                "create_time": checkpoint.create_time.ToMicroseconds(),
                "body": checkpoint.SerializeToString(),
            },
        )

    def source(self, state: str, damage_reports: int) -> Source | None:
        """None if the state has not been seen, or if damage was found since."""
        with self._database.read() as connection:
            row = connection.execute(_SOURCE, {"state": state, "reports": damage_reports}).first()
        if row is None:
            return None
        parts = Checkpoint.FromString(row.body).parts
        return Source(next(part for part in parts if part.resource == row.resource), row.pack_lengths)

    def remember_sources(
        self, connection: sa.Connection, seen: Mapping[str, Source], checkpoint_id: str, damage_reports: int
    ) -> None:
        for state in sorted(seen):
            values = {
                "source_state": state,
                "checkpoint_id": checkpoint_id,
                "resource": seen[state].part.resource,
                "pack_lengths": dict(seen[state].pack_lengths),
                "damage_reports": damage_reports,
            }
            connection.execute(self._remember, values)
