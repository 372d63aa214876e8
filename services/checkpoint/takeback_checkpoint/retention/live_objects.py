"""The set of objects that must stay, kept up to date while checkpoints are being added."""

from __future__ import annotations

from collections.abc import Collection

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.errors import DamagedError, OvertakenError
from takeback_checkpoint.retention.reachable_objects import (
    ReachableObjects,
    UnreadablePath,
    next_checkpoints,
    still_exists,
)
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.frames import MAX_BLOB_BYTES
from takeback_checkpoint.store.objects import LoadedObjects, ObjectStore, object_rows
from takeback_checkpoint.store.tables import checkpoints


class LiveObjects:
    def __init__(self, objects: ObjectStore, caller: Caller) -> None:
        self._objects = objects
        self._caller = caller
        self._reachable = ReachableObjects()
        self._last_sequence = 0

    def __contains__(self, object_id: bytes) -> bool:
        return object_id in self._reachable.seen

    def scan(self, *where: sa.ColumnElement[bool]) -> None:
        """Adds what the present checkpoints need. The lock is held only to learn which those are."""
        with self._objects.database.write() as connection:
            # Numbers are drawn under the shared lock, so none below this one can still be committed.
            lock.exclude(connection)
            last = connection.scalar(sa.select(sa.func.max(checkpoints.c.sequence))) or 0
        with self._objects.database.read() as connection:
            self.catch_up(connection, checkpoints.c.sequence <= last, *where)

    def catch_up(self, connection: sa.Connection, *where: sa.ColumnElement[bool]) -> None:
        """Adds what the checkpoints made since need. Under the exclusive lock, that leaves none out."""
        while page := next_checkpoints(connection, self._last_sequence, *where):
            self._last_sequence = max(page)
            for checkpoint in page.values():
                self._caller.raise_if_gone()
                try:
                    self._add(connection, checkpoint)
                except DamagedError:
                    if still_exists(connection, checkpoint):
                        raise
                    raise OvertakenError("another prune") from None

    def _add(self, connection: sa.Connection, checkpoint: Checkpoint) -> None:
        """Fails if a tree or chunk list is damaged: what it refers to is then unknown, and might be deleted."""

        def load(ids: Collection[bytes]) -> LoadedObjects:
            return self._objects.open(ids, object_rows(connection, ids))

        for item in self._reachable.walk(checkpoint, load):
            if isinstance(item, UnreadablePath):
                raise item.damage.at(item.path)
            if item.size > MAX_BLOB_BYTES:
                loaded = load([item.content_id])[item.content_id]
                if isinstance(loaded, DamagedError):
                    raise loaded.at(item.path)
                self._reachable.seen.update(loaded.chunk_ids())
