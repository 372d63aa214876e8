"""The set of objects that must stay, kept up to date while checkpoints are being added."""

from __future__ import annotations

from collections.abc import Collection

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback_checkpoint.damage import DamagedError
from takeback_checkpoint.deadline import Deadline
from takeback_checkpoint.retention.reach import Reach, Unreadable, next_checkpoints, still_exists
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.frames import MAX_BLOB
from takeback_checkpoint.store.objects import Loaded, Objects, rows
from takeback_checkpoint.store.tables import checkpoints


class Marks:
    def __init__(self, objects: Objects, deadline: Deadline) -> None:
        self._objects = objects
        self._deadline = deadline
        self._reach = Reach()
        self._sequence = 0

    def __contains__(self, object_id: bytes) -> bool:
        return object_id in self._reach.seen

    def scan(self, *where: sa.ColumnElement[bool]) -> None:
        """Marks for the checkpoints that exist now. The lock is held only to learn which those are."""
        with self._objects.database.write() as connection:
            # Numbers are drawn under the shared lock, so none below this one can still be committed.
            lock.exclude(connection)
            last = connection.scalar(sa.select(sa.func.max(checkpoints.c.sequence))) or 0
        with self._objects.database.read() as connection:
            self.catch_up(connection, checkpoints.c.sequence <= last, *where)

    def catch_up(self, connection: sa.Connection, *where: sa.ColumnElement[bool]) -> None:
        """Marks for the checkpoints added since. Under the exclusive lock, that leaves none out."""
        while page := next_checkpoints(connection, self._sequence, *where):
            self._sequence = max(page)
            for checkpoint in page.values():
                self._deadline.check()
                try:
                    self._mark(connection, checkpoint)
                except DamagedError:
                    if still_exists(connection, checkpoint):
                        raise
                    raise lock.OvertakenError("another prune") from None

    def _mark(self, connection: sa.Connection, checkpoint: Checkpoint) -> None:
        """Fails if a tree or chunk list is damaged: what it refers to is then unknown, and might be deleted."""

        def load(ids: Collection[bytes]) -> Loaded:
            return self._objects.open(ids, rows(connection, ids))

        for item in self._reach.walk(checkpoint, load):
            if isinstance(item, Unreadable):
                raise item.damage.at(item.path)
            if item.size > MAX_BLOB:
                loaded = load([item.content_id])[item.content_id]
                if isinstance(loaded, DamagedError):
                    raise loaded.at(item.path)
                self._reach.seen.update(loaded.chunks())
