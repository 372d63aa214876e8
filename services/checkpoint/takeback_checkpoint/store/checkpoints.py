"""The rows of checkpoints. Each is written once."""

from __future__ import annotations

from collections.abc import Iterable

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback_checkpoint.batches import batches
from takeback_checkpoint.store.objects import IDS_PER_QUERY
from takeback_checkpoint.store.plan_namespaces import is_checkpoint_within
from takeback_checkpoint.store.tables import checkpoints, pins
from takeback_shared.auth.permissions import Scope
from takeback_shared.auth.principal import Namespaces
from takeback_shared.db.database import Database
from takeback_shared.db.prepared import Prepared
from takeback_shared.db.short_ids import resolve_id
from takeback_shared.ids import is_id
from takeback_shared.rpc import paging

_BODY = Prepared(sa.select(checkpoints.c.body).where(checkpoints.c.checkpoint_id == sa.bindparam("id")))
_BODIES = sa.select(checkpoints.c.checkpoint_id, checkpoints.c.body).where(
    checkpoints.c.checkpoint_id.in_(sa.bindparam("ids", expanding=True))
)
_INSERT = Prepared(checkpoints.insert())


def resolve_checkpoint_id(connection: sa.Connection, given: str, *where: sa.ColumnElement[bool]) -> str:
    """The full id that a unique prefix or suffix stands for."""
    hint = "takeback checkpoint list PLAN"
    return resolve_id(connection, checkpoints.c.checkpoint_id, given, "checkpoint", hint, *where)


class CheckpointTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, given: str, plan_id: str = "") -> Checkpoint:
        """Finds a checkpoint by its id, or by a unique prefix or suffix."""
        with self._database.read() as connection:
            row = _BODY.first(connection, {"id": given}) if is_id(given) else None
            if row:
                checkpoint = Checkpoint.FromString(row.body)
                if plan_id in ("", checkpoint.plan_id):
                    return checkpoint
            within = [checkpoints.c.plan_id == plan_id] if plan_id else []
            full_id = resolve_checkpoint_id(connection, given, *within)
        return self.get(full_id)

    def get_many(self, ids: Iterable[str]) -> dict[str, Checkpoint]:
        """As `get`, for each of them."""
        wanted = set(ids)
        found = {}
        with self._database.read() as connection:
            for batch in batches(wanted, IDS_PER_QUERY):
                for checkpoint_id, body in connection.execute(_BODIES, {"ids": batch}):
                    found[checkpoint_id] = Checkpoint.FromString(body)
        return found | {given: self.get(given) for given in wanted - found.keys()}

    def has(self, connection: sa.Connection, checkpoint_id: str) -> bool:
        return _BODY.first(connection, {"id": checkpoint_id}) is not None

    def find(self, given: str, scope: Scope) -> str:
        """The full id of a checkpoint within the scope. A plan has those that it took, or inherited and pinned."""
        within = [is_checkpoint_within(scope.namespaces)]
        if plan_id := scope.plan_id:
            taken = checkpoints.c.plan_id == plan_id
            pinned = sa.exists().where(pins.c.checkpoint_id == checkpoints.c.checkpoint_id, pins.c.plan_id == plan_id)
            within.append(taken | pinned)
        with self._database.read() as connection:
            return resolve_checkpoint_id(connection, given, *within)

    def page(
        self, plan_id: str, decision_id: str, size: int, token: str, allowed: Namespaces
    ) -> tuple[list[Checkpoint], str]:
        after = paging.decode_token(token, paging.number_key) or 0
        query = sa.select(checkpoints.c.sequence, checkpoints.c.body).where(
            checkpoints.c.plan_id == plan_id, checkpoints.c.sequence > after, is_checkpoint_within(allowed)
        )
        if decision_id:
            query = query.where(checkpoints.c.decision_id == decision_id)
        with self._database.read() as connection:
            rows = connection.execute(query.order_by(checkpoints.c.sequence).limit(size + 1)).all()
        return paging.page_of(((row.sequence, Checkpoint.FromString(row.body)) for row in rows), size)

    def insert(self, connection: sa.Connection, checkpoint: Checkpoint, stored_bytes: int = 0) -> None:
        _INSERT.run(
            connection,
            {
                "checkpoint_id": checkpoint.checkpoint_id,
                "plan_id": checkpoint.plan_id,
                "decision_id": checkpoint.decision_id,
                "create_time": checkpoint.create_time.ToMicroseconds(),
                "body": checkpoint.SerializeToString(),
                "stored_bytes": stored_bytes,
            },
        )
