"""The stored tree of each state of a resource that has been seen, so that a second plan need not list it again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint, CheckpointPart
from takeback_checkpoint.store.tables import checkpoints, sources
from takeback_checkpoint.tree.parts import by_resource
from takeback_shared.db.database import Database

_SOURCE_TREE = (
    sa.select(sources.c.resource, sources.c.pack_lengths, checkpoints.c.body)
    .join_from(sources, checkpoints, checkpoints.c.checkpoint_id == sources.c.checkpoint_id)
    .where(sources.c.source_state == sa.bindparam("state"), sources.c.damage_reports == sa.bindparam("reports"))
)


@dataclass(frozen=True)
class KnownSourceTree:
    """A part that holds a source state's files, and the length of each pack that held them then."""

    part: CheckpointPart
    pack_lengths: Mapping[str, int]


class SourceTreeTable:
    def __init__(self, database: Database) -> None:
        self._database = database
        insert = database.insert(sources)
        self._upsert = insert.on_conflict_do_update(
            index_elements=[sources.c.source_state],
            set_={column.name: insert.excluded[column.name] for column in sources.c if not column.primary_key},
        )

    def get(self, source_state: str, damage_reports: int) -> KnownSourceTree | None:
        """None if the state has not been seen, or if damage was found since."""
        with self._database.read() as connection:
            row = connection.execute(_SOURCE_TREE, {"state": source_state, "reports": damage_reports}).first()
        if row is None:
            return None
        parts = by_resource(Checkpoint.FromString(row.body).parts)
        return KnownSourceTree(parts[row.resource], row.pack_lengths)

    def put(
        self, connection: sa.Connection, trees: Mapping[str, KnownSourceTree], checkpoint_id: str, damage_reports: int
    ) -> None:
        """`trees` are parts of that checkpoint, by source state."""
        # In one order, so that two writers cannot deadlock.
        for source_state in sorted(trees):
            tree = trees[source_state]
            values = {
                "source_state": source_state,
                "checkpoint_id": checkpoint_id,
                "resource": tree.part.resource,
                "pack_lengths": dict(tree.pack_lengths),
                "damage_reports": damage_reports,
            }
            connection.execute(self._upsert, values)
