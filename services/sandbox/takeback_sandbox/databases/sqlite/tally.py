"""Counts and checksums one table's changes as they happen, for when they turn out too many to list."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter

import apsw
from blake3 import blake3

from takeback.type.v1.statement_pb2 import RowDigest
from takeback_sandbox.databases.engine import Summary
from takeback_sandbox.databases.sqlite.tables import SqliteTable
from takeback_shared.contracts.statements import RowCounts

_Row = Sequence[object]
_Picker = Callable[[_Row], Hashable]


def _picker(table: SqliteTable, names: Sequence[str]) -> _Picker:
    indexes = [index for index, column in enumerate(table.columns) if column.name in names]
    return itemgetter(*indexes) if indexes else lambda row: ()


def _hash(values: object) -> int:
    return int.from_bytes(blake3(ascii(values).encode()).digest(8))


class Tally:
    def __init__(self, table: SqliteTable, digest: RowDigest) -> None:
        self.table = table
        self.changes = 0
        self._digest = digest
        self._pick_old = _picker(table, digest.old_columns)
        self._pick_new = _picker(table, digest.new_columns)
        self._pick_key = _picker(table, [column.name for column in table.columns if column.key])
        self._inserted = 0
        self._updated = 0
        self._deleted = 0
        self._old_checksum = 0
        self._new_checksum = 0
        self._new_rowids: range | None = None
        self._counted: dict[int, int] = {}
        """A bit for each rowid that has changed, since a trigger may change it again."""
        self._last: tuple[str, Hashable] = ("", None)

    def add(self, change: apsw.PreUpdate) -> None:
        operation = change.op
        try:
            old = change.old
            new = change.new
        except (apsw.RangeError, UnicodeDecodeError):  # The hook cannot give a virtual column, or bad text.
            old = new = None
        self.changes += 1
        last_operation, last_key = self._last
        key: Hashable
        if self.table.rowid:
            key = rowid = change.rowid if operation == "DELETE" else change.rowid_new
            is_counted = self._mark(rowid, operation)
        else:
            row = new or old
            key = self._pick_key(row) if row else self.changes
            is_counted = key == last_key
        self._last = (operation, key)
        # What a row held between two of the statement's changes may be a value that Apply assigns.
        if old is not None and not is_counted:
            self._old_checksum += _hash(self._pick_old(old))
        if new is not None:
            self._new_checksum += _hash(self._pick_new(new))
        if operation == "UPDATE":
            self._updated += not is_counted
        elif operation == "DELETE":
            self._deleted += 1
        elif last_operation == "DELETE" and key == last_key:  # As by REPLACE.
            self._deleted -= 1
            self._updated += 1
        else:
            self._inserted += 1

    def add_row(self, row: _Row) -> None:
        """Adds a row of a table that was made with it."""
        self.changes += 1
        self._inserted += 1
        self._new_checksum += _hash(self._pick_new(row))

    def summary(self) -> Summary:
        self._digest.old_checksum = f"{self._old_checksum:x}"
        self._digest.new_checksum = f"{self._new_checksum:x}"
        spans = {}
        if self._new_rowids:
            spans = {column.name: self._new_rowids for column in self.table.columns if column.key and column.generated}
        return Summary(RowCounts(self._inserted, self._updated, self._deleted), self._digest, spans)

    def _mark(self, rowid: int, operation: str) -> bool:
        """Returns whether it was marked already."""
        if operation == "INSERT":
            span = self._new_rowids or range(rowid, rowid)
            self._new_rowids = range(min(span.start, rowid), max(span.stop, rowid + 1))
        block, offset = divmod(rowid, 1024)
        bits = self._counted.get(block, 0)
        self._counted[block] = bits | 1 << offset
        return bool(bits >> offset & 1)
