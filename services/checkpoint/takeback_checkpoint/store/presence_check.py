"""Decides which content the store already holds well enough for a new checkpoint to rely on."""

from __future__ import annotations

from collections.abc import Iterable

import sqlalchemy as sa

from takeback_checkpoint.batches import batches
from takeback_checkpoint.errors import DamagedError
from takeback_checkpoint.store.content import READ_AHEAD_BYTES
from takeback_checkpoint.store.objects import IDS_PER_QUERY, ObjectRow, ObjectStore
from takeback_checkpoint.store.tables import packs

_UNSUSPECTED_PACK_LENGTH = sa.select(packs.c.length).where(packs.c.pack_id == sa.bindparam("id"), ~packs.c.suspect)
READ_BACK_BYTES = 8 << 20


class PresenceCheck:
    """Serves one capture.

    Reading everything back would cost as much as storing it. So past the first few megabytes, a packed object is
    trusted if its pack has the right length and has never shown damage.
    """

    def __init__(self, objects: ObjectStore) -> None:
        self._objects = objects
        self._read_back_budget = READ_BACK_BYTES
        self._pack_is_sound: dict[str, bool] = {}
        self.pack_ids: set[str] = set()
        """The packs that hold what was found."""

    def lacking(self, ids: Iterable[bytes]) -> set[bytes]:
        lacking: set[bytes] = set()
        for batch in batches(ids, IDS_PER_QUERY):
            held = {object_id: row for object_id, row in self._objects.locate(batch).items() if not row.damaged}
            lacking.update(object_id for object_id in batch if object_id not in held)
            self.pack_ids.update(row.pack_id for row in held.values() if row.pack_id)
            doubtful = []
            for row in held.values():
                self._read_back_budget -= row.size
                if not self._is_trusted(row):
                    doubtful.append(row)
            for group in batches(doubtful, IDS_PER_QUERY, lambda row: row.size, READ_AHEAD_BYTES):
                lacking |= self._read_back({row.object_id: row for row in group})
        return lacking

    def _read_back(self, rows: dict[bytes, ObjectRow]) -> set[bytes]:
        """Returns those that are damaged, or that lack a chunk."""
        damaged = set()
        incomplete = set()
        for object_id, loaded in self._objects.open(rows, rows).items():
            if isinstance(loaded, DamagedError):
                damaged.add(object_id)
            elif self.lacking(loaded.chunk_ids()):
                incomplete.add(object_id)
        if damaged:
            # Loading them again records the damage, unless a prune had only moved them.
            self._objects.load(damaged)
        for object_id in damaged:
            if pack_id := rows[object_id].pack_id:
                self._pack_is_sound[pack_id] = False
        return damaged | incomplete

    def _is_trusted(self, row: ObjectRow) -> bool:
        if row.pack_id is None or self._read_back_budget >= 0:
            return False
        if row.pack_id not in self._pack_is_sound:
            with self._objects.database.read() as connection:
                length = connection.scalar(_UNSUSPECTED_PACK_LENGTH, {"id": row.pack_id})
            self._pack_is_sound[row.pack_id] = length == self._objects.packs.length(row.pack_id)
        return self._pack_is_sound[row.pack_id]
