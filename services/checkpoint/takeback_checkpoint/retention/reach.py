"""Finds the objects that checkpoints need, visiting each only once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback_checkpoint.changes import tree_of
from takeback_checkpoint.damage import DamagedError
from takeback_checkpoint.ignored import rules_file
from takeback_checkpoint.store.content import File
from takeback_checkpoint.store.objects import Loaded
from takeback_checkpoint.store.tables import checkpoints
from takeback_checkpoint.tree import entries, nodes
from takeback_checkpoint.tree.times import times_of

Load = Callable[[Collection[bytes]], Loaded]
_NODES_PER_READ = 200


class Unreadable(NamedTuple):
    path: bytes
    damage: DamagedError


class Reach:
    def __init__(self) -> None:
        self.seen = {nodes.EMPTY}

    def walk(self, checkpoint: Checkpoint, load: Load) -> Iterator[File | Unreadable]:
        """The files that no earlier walk has met, and the folders that cannot be read. It uses no cache."""
        folders = []
        for part in checkpoint.parts:
            if part.ignore_rules_id and self.first_sight(part.ignore_rules_id):
                yield rules_file(part)
            for tree in (times_of(part), tree_of(part)):
                if self.first_sight(tree):
                    folders.append((tree, part.resource.encode() + b"/"))
        while folders:
            batch = dict(folders[-_NODES_PER_READ:])
            del folders[-_NODES_PER_READ:]
            for node_id, loaded in load(batch).items():
                prefix = batch[node_id]
                if isinstance(loaded, DamagedError):
                    yield Unreadable(prefix, loaded)
                    continue
                for name, entry in nodes.decode(loaded.data).items():
                    if entry[0] in (entries.SYMLINK, entries.TIME):
                        continue
                    if not self.first_sight(object_id := entries.object_id(entry)):
                        continue
                    if entry[0] == entries.FILE:
                        yield File.of(entry, prefix + name)
                    else:
                        folders.append((object_id, prefix + name + b"/" if entry[0] == entries.FOLDER else prefix))

    def first_sight(self, object_id: bytes) -> bool:
        new = object_id not in self.seen
        self.seen.add(object_id)
        return new


def next_checkpoints(connection: sa.Connection, after: int, *where: sa.ColumnElement[bool]) -> dict[int, Checkpoint]:
    """A page of checkpoints, by their sequence numbers."""
    query = sa.select(checkpoints.c.sequence, checkpoints.c.body).where(checkpoints.c.sequence > after, *where)
    found = connection.execute(query.order_by(checkpoints.c.sequence).limit(100))
    return {sequence: Checkpoint.FromString(body) for sequence, body in found}


def still_exists(connection: sa.Connection, checkpoint: Checkpoint) -> bool:
    """Tells damage from the work of a prune that runs at the same time."""
    return bool(
        connection.scalar(sa.select(sa.exists().where(checkpoints.c.checkpoint_id == checkpoint.checkpoint_id)))
    )
