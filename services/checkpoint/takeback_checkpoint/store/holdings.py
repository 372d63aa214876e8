"""Decides which content the store already holds well enough for a new checkpoint to rely on."""

from __future__ import annotations

from collections.abc import Iterable

import sqlalchemy as sa

from takeback_checkpoint.batches import batches
from takeback_checkpoint.damage import DamagedError
from takeback_checkpoint.store.content import READ_AHEAD_BYTES
from takeback_checkpoint.store.objects import IDS_PER_QUERY, Objects, Row
from takeback_checkpoint.store.tables import packs

_PACK = sa.select(packs.c.length).where(packs.c.pack_id == sa.bindparam("id"), ~packs.c.suspect)
_READ_BACK_BYTES = 8 << 20


class Holdings:
    """One capture's questions. Reading everything back would cost as much as storing it, so past the first few
    megabytes a packed object is trusted if its pack has the right length and has never shown damage.
    """

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._budget = _READ_BACK_BYTES
        self._sound: dict[str, bool] = {}
        self.pack_ids: set[str] = set()

    def lacking(self, ids: Iterable[bytes]) -> set[bytes]:
        lacking: set[bytes] = set()
        for batch in batches(ids, IDS_PER_QUERY):
            held = {key: row for key, row in self._objects.locate(batch).items() if not row.damaged}
            lacking.update(object_id for object_id in batch if object_id not in held)
            self.pack_ids.update(row.pack_id for row in held.values() if row.pack_id)
            doubtful = [row for row in held.values() if not self._trusted(row)]
            for group in batches(doubtful, IDS_PER_QUERY, lambda row: row.size, READ_AHEAD_BYTES):
                lacking |= self._read_back({row.object_id: row for row in group})
        return lacking

    def _read_back(self, found: dict[bytes, Row]) -> set[bytes]:
        damaged, incomplete = set(), set()
        for object_id, result in self._objects.open(found, found).items():
            if isinstance(result, DamagedError):
                damaged.add(object_id)
            elif self.lacking(result.chunks()):
                incomplete.add(object_id)
        if damaged:
            # Loading them again records the damage, unless a prune had only moved them.
            self._objects.load(damaged)
            self._sound.update({found[object_id].pack_id or "": False for object_id in damaged})
        return damaged | incomplete

    def _trusted(self, row: Row) -> bool:
        self._budget -= row.size
        if row.pack_id is None or self._budget >= 0:
            return False
        if row.pack_id not in self._sound:
            with self._objects.database.read() as connection:
                length = connection.scalar(_PACK, {"id": row.pack_id})
            self._sound[row.pack_id] = length == self._objects.packs.length(row.pack_id)
        return self._sound[row.pack_id]
