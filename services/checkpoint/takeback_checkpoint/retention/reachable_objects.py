"""Finds the objects that checkpoints need, visiting each only once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback_checkpoint.changes.ignore_rules import rules_file
from takeback_checkpoint.errors import DamagedError
from takeback_checkpoint.store.content import StoredFile
from takeback_checkpoint.store.objects import LoadedObjects
from takeback_checkpoint.store.tables import checkpoints
from takeback_checkpoint.tree import entries, nodes
from takeback_checkpoint.tree.entries import kind_of
from takeback_checkpoint.tree.parts import stored_parts, times_of, tree_of

Load = Callable[[Collection[bytes]], LoadedObjects]
_NODES_PER_READ = 200
_CHECKPOINTS_PER_READ = 100


class UnreadablePath(NamedTuple):
    path: bytes
    damage: DamagedError


class ReachableObjects:
    def __init__(self) -> None:
        self.seen = {nodes.EMPTY}

    def walk(self, checkpoint: Checkpoint, load: Load) -> Iterator[StoredFile | UnreadablePath]:
        """The files that no earlier walk has met, and the folders that cannot be read. It uses no cache."""
        # By the id of each node that is still to be read, its folder's path and a slash.
        unread: dict[bytes, bytes] = {}
        for part in stored_parts(checkpoint):
            if part.ignore_rules_id and self._visit(part.ignore_rules_id):
                yield rules_file(part)
            for tree in (times_of(part), tree_of(part)):
                if self._visit(tree):
                    unread[tree] = part.resource.encode() + b"/"
        while unread:
            newest = [unread.popitem() for _ in range(min(len(unread), _NODES_PER_READ))]
            batch = dict(reversed(newest))
            for node_id, loaded in load(batch).items():
                if isinstance(loaded, DamagedError):
                    yield UnreadablePath(batch[node_id], loaded)
                else:
                    yield from self._new_files(nodes.decode(loaded.data), batch[node_id], unread)

    def _new_files(self, node: nodes.Node, prefix: bytes, unread: dict[bytes, bytes]) -> Iterator[StoredFile]:
        """Also adds the new nodes that this one refers to, to `unread`."""
        for name, entry in node.items():
            kind = kind_of(entry)
            if kind in (entries.SYMLINK, entries.TIME):
                continue
            object_id = entries.object_id(entry)
            if not self._visit(object_id):
                continue
            if kind == entries.FILE:
                yield StoredFile.of(entry, prefix + name)
            elif kind == entries.FOLDER:
                unread[object_id] = prefix + name + b"/"
            else:  # A page or a section of the same folder.
                unread[object_id] = prefix

    def _visit(self, object_id: bytes) -> bool:
        """Notes an object, and returns whether it is new."""
        is_new = object_id not in self.seen
        self.seen.add(object_id)
        return is_new


def next_checkpoints(connection: sa.Connection, after: int, *where: sa.ColumnElement[bool]) -> dict[int, Checkpoint]:
    """A page of checkpoints, by their sequence numbers."""
    query = sa.select(checkpoints.c.sequence, checkpoints.c.body).where(checkpoints.c.sequence > after, *where)
    found = connection.execute(query.order_by(checkpoints.c.sequence).limit(_CHECKPOINTS_PER_READ))
    return {sequence: Checkpoint.FromString(body) for sequence, body in found}


def still_exists(connection: sa.Connection, checkpoint: Checkpoint) -> bool:
    """Tells damage from the work of a prune that runs at the same time."""
    exists = sa.exists().where(checkpoints.c.checkpoint_id == checkpoint.checkpoint_id)
    return bool(connection.scalar(sa.select(exists)))
