"""Stored objects, found by id, in rows or in packs. Nothing is returned unchecked."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
import zstandard

from takeback_checkpoint.batches import batches
from takeback_checkpoint.errors import DamagedError
from takeback_checkpoint.store import frames, lock
from takeback_checkpoint.store.frames import Frame, ObjectKind, PlainObject
from takeback_checkpoint.store.packs import Packs
from takeback_checkpoint.store.tables import counters, objects, packs
from takeback_shared.db.database import Database
from takeback_shared.db.prepared import Prepared
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id

IDS_PER_QUERY = 500
PACK_BYTES = 16 << 20
LoadedObjects = dict[bytes, PlainObject | DamagedError]


class ObjectRow(NamedTuple):
    object_id: bytes
    kind: int
    size: int
    length: int
    pack_id: str | None
    start: int
    damaged: bool
    frame: bytes | None


_ROWS = sa.select(*(objects.c[name] for name in ObjectRow._fields))
_MANY_ROWS = _ROWS.where(objects.c.object_id.in_(sa.bindparam("ids", expanding=True)))
_FEW_IDS = [f"id{number}" for number in range(8)]
_FEW_ROWS = Prepared(
    _ROWS.where(objects.c.object_id.in_([sa.bindparam(name, type_=sa.LargeBinary) for name in _FEW_IDS]))
)


def object_rows(connection: sa.Connection, ids: Iterable[bytes]) -> dict[bytes, ObjectRow]:
    rows: list[Any] = []
    for batch in batches(ids, IDS_PER_QUERY):
        if len(batch) <= len(_FEW_IDS):
            rows += _FEW_ROWS.all(connection, dict(zip(_FEW_IDS, itertools.cycle(batch))))
        else:
            rows += connection.execute(_MANY_ROWS, {"ids": batch})
    return {row.object_id: ObjectRow._make(row) for row in rows}


class ObjectStore:
    def __init__(self, database: Database, pack_store: Packs) -> None:
        self.database = database
        self.packs = pack_store
        insert = database.insert(objects)
        # The newest copy wins. Its bytes were just checked, so storing an object again is what heals it.
        self._upsert = Prepared(
            insert.on_conflict_do_update(
                index_elements=[objects.c.object_id],
                set_={column.name: insert.excluded[column.name] for column in objects.c if not column.primary_key},
                where=objects.c.damaged
                | objects.c.frame.is_(None)
                | objects.c.frame.is_distinct_from(insert.excluded.frame),
            )
        )

    def locate(self, ids: Iterable[bytes]) -> dict[bytes, ObjectRow]:
        with self.database.read() as connection:
            return object_rows(connection, ids)

    def load(self, ids: Collection[bytes]) -> LoadedObjects:
        """Reads objects that should be there, and reports those that are not whole."""
        loaded = self.open(ids, self.locate(ids))
        if failed := _failed(loaded):
            # A prune may have moved them to another pack in between.
            loaded.update(self.open(failed, self.locate(failed)))
            self.report_damage(_failed(loaded))
        return loaded

    def open(self, ids: Iterable[bytes], found: Mapping[bytes, ObjectRow]) -> LoadedObjects:
        """Reads and checks objects whose rows have been read."""
        stored = self._frames(found.values())
        decompressor = zstandard.ZstdDecompressor()
        loaded: LoadedObjects = {}
        for object_id in ids:
            if object_id in stored:
                loaded[object_id] = frames.decompress(decompressor, object_id, stored[object_id])
            else:
                loaded[object_id] = DamagedError("is missing")
        return loaded

    def intact_frames(self, found: Collection[ObjectRow]) -> dict[bytes, Frame]:
        decompressor = zstandard.ZstdDecompressor()
        return {
            object_id: frame
            for object_id, frame in self._frames(found).items()
            if isinstance(frames.decompress(decompressor, object_id, frame), PlainObject)
        }

    def report_damage(self, ids: Collection[bytes]) -> None:
        """Records damage, so that captures stop trusting these objects and their packs, and list everything again."""
        found = self.locate(ids)
        newly_damaged = [object_id for object_id in ids if object_id not in found or not found[object_id].damaged]
        if not newly_damaged:
            return
        with self.database.write() as connection:
            lock.exclude(connection)
            # An object that has no row gets an empty one.
            marks = [
                _row_values(object_id, Frame(ObjectKind.BLOB, 0, b"")) | {"damaged": True}
                for object_id in newly_damaged
            ]
            mark = self.database.insert(objects).on_conflict_do_update(
                index_elements=[objects.c.object_id], set_={"damaged": True}
            )
            connection.execute(mark, marks)
            for pack_id in {row.pack_id for row in found.values() if row.pack_id}:
                connection.execute(packs.update().where(packs.c.pack_id == pack_id).values(suspect=True))
            connection.execute(counters.update().values(damage_reports=counters.c.damage_reports + 1))

    def put(self, connection: sa.Connection, inline: Mapping[bytes, Frame]) -> None:
        """Stores objects in their rows. The caller holds the lock."""
        self._put(connection, [_row_values(object_id, frame) for object_id, frame in inline.items()])

    def put_pack(self, blobs: Mapping[bytes, Frame], sweeps: int) -> str:
        """Stores blobs in a new pack, which is durable before the rows that name it, and returns its id."""
        pack_id = new_id()
        values = []
        length = 0
        for object_id, frame in blobs.items():
            values.append(_row_values(object_id, frame) | {"frame": None, "pack_id": pack_id, "start": length})
            length += len(frame.data)
        fault_point("checkpoint.pack.write")
        self.packs.write(pack_id, b"".join([frame.data for frame in blobs.values()]))
        fault_point("checkpoint.pack.written")
        with self.database.write() as connection:
            lock.share_unless_swept(connection, sweeps)
            connection.execute(packs.insert(), {"pack_id": pack_id, "length": length, "suspect": False})
            self._put(connection, values)
        fault_point("checkpoint.pack.recorded")
        return pack_id

    def _frames(self, found: Iterable[ObjectRow]) -> dict[bytes, Frame]:
        stored = {}
        by_pack = defaultdict(list)
        for row in found:
            if row.pack_id is None:
                stored[row.object_id] = Frame(row.kind, row.size, row.frame or b"")
            else:
                by_pack[row.pack_id].append(row)
        for pack_id, members in by_pack.items():
            spans = [(row.start, row.length) for row in members]
            for row, data in zip(members, self.packs.read(pack_id, spans), strict=True):
                stored[row.object_id] = Frame(row.kind, row.size, data)
        return stored

    def _put(self, connection: sa.Connection, values: list[dict[str, Any]]) -> None:
        # In the order of their ids, so that two writers cannot deadlock.
        for batch in batches(sorted(values, key=lambda row: row["object_id"]), 1000):
            self._upsert.run_each(connection, batch)


def _row_values(object_id: bytes, frame: Frame) -> dict[str, Any]:
    return {
        "object_id": object_id,
        "kind": int(frame.kind),
        "size": frame.size,
        "length": len(frame.data),
        "pack_id": None,
        "start": None,
        "damaged": False,
        "unused_since": None,
        "frame": frame.data,
    }


def _failed(loaded: LoadedObjects) -> list[bytes]:
    return [object_id for object_id, result in loaded.items() if isinstance(result, DamagedError)]
