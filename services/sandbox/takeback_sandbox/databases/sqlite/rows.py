"""Collects the rows that a statement changes, whatever makes it change them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

import apsw
from blake3 import blake3

from takeback_sandbox.databases.engine import DatabaseLimits, TableRows, Values, too_much_changed
from takeback_sandbox.databases.sqlite.tables import SqliteTable, describe_table, display_name, text_of


class _Touched:
    """One row, followed through every change to it."""

    def __init__(self, old: Values | None) -> None:
        self.old = old
        self.new: Values | None = None


class RowCollector:
    def __init__(self, connection: apsw.Connection, limits: DatabaseLimits, skip_bookkeeping: bool) -> None:
        """`skip_bookkeeping` leaves out SQLite's own tables, which it updates by itself when the schema changes."""
        self._skip_bookkeeping = skip_bookkeeping
        self.notes: set[str] = set()
        self.overflowed = False
        self._connection = connection
        self._limits = limits
        self._whole: dict[str, TableRows] = {}
        self._tables: dict[tuple[str, str], SqliteTable | None] = {}
        self._touched: defaultdict[tuple[str, str], list[_Touched]] = defaultdict(list)
        self._present: defaultdict[tuple[str, str], dict[Hashable, _Touched]] = defaultdict(dict)
        self._deleted: defaultdict[tuple[str, str], dict[Hashable, _Touched]] = defaultdict(dict)
        self._count = 0
        self._bytes = 0

    def on_change(self, change: apsw.PreUpdate) -> None:
        """The pre-update hook."""
        where = (change.database_name, change.table_name)
        is_bookkeeping = self._skip_bookkeeping and change.table_name.startswith("sqlite_")
        if self.overflowed or is_bookkeeping or display_name(*where) in self._whole:
            return
        if where not in self._tables:
            self._tables[where] = describe_table(self._connection, *where)
        table = self._tables[where]
        # How a search index stores its data differs from run to run.
        if table is None or (table.kind == "shadow" and not table.name.endswith("_content")):
            self.notes.add(f"changed the internal data of {change.table_name.rpartition('_')[0]}")
            return
        try:
            self._follow(where, table, change)
        except (apsw.RangeError, UnicodeDecodeError):
            self.notes.add(f"changed rows of {table.name} that cannot be listed")

    def _follow(self, where: tuple[str, str], table: SqliteTable, change: apsw.PreUpdate) -> None:
        # The hook's own values fail on virtual columns and on bad text, so a row with a rowid is read by that.
        old: Values | None = None
        new: Values | None = None
        old_key: Hashable = change.rowid
        new_key: Hashable = change.rowid_new
        if not table.rowid:
            old = _texts(change.old)
            new = _texts(change.new)
            old_key = _key(table, old or ())
            new_key = _key(table, new or ())
        present = self._present[where]
        deleted = self._deleted[where]
        row = deleted.pop(new_key, None) if change.op == "INSERT" else present.pop(old_key, None)
        if row is None:
            if table.rowid and change.op != "INSERT":
                (old,) = table.read(self._connection, change.rowid)
            row = _Touched(old)
            self._touched[where].append(row)
            self._count += 1
            self._weigh(old)
        row.new = new
        if change.op == "DELETE":
            deleted[old_key] = row
        else:
            present[new_key] = row

    def _weigh(self, values: Values | None) -> None:
        self._bytes += sum(len(value or "") for value in values or ())
        if self._count > self._limits.rows or self._bytes > self._limits.row_bytes:
            self.overflowed = True

    def add_dropped(self, table: SqliteTable) -> None:
        """Lists the rows of a table that is about to be dropped, for which the hook is not always called."""
        self._whole[table.name] = _removed_rows(self._connection, table, self._limits)

    def add_created(self, table: SqliteTable) -> None:
        """Lists a new table's rows, for which the hook is not called."""
        rows = []
        for values in table.read(self._connection):
            self._count += 1
            self._weigh(values)
            self.check_size()
            rows.append((None, values))
        self._whole[table.name] = TableRows(table.name, table.columns, rows)

    def check_size(self) -> None:
        if self.overflowed:
            raise too_much_changed(self._limits)

    def tables(self) -> list[TableRows]:
        found = list(self._whole.values())
        for where, touched in self._touched.items():
            table = self._tables[where]
            assert table
            for key, row in self._present[where].items():
                if table.rowid and isinstance(key, int):
                    (row.new,) = table.read(self._connection, key)
                self._weigh(row.new)
                self.check_size()
            found.append(
                TableRows(table.name, table.columns, [(row.old, row.new) for row in touched if row.old or row.new])
            )
        return sorted((table for table in found if table.rows or table.unlisted_count), key=lambda table: table.name)


def _texts(values: Sequence[object] | None) -> Values | None:
    return None if values is None else tuple(map(text_of, values))


def _key(table: SqliteTable, values: Values) -> Values:
    return tuple(value for column, value in zip(table.columns, values, strict=False) if column.key) or values


def _removed_rows(connection: apsw.Connection, table: SqliteTable, limits: DatabaseLimits) -> TableRows:
    """All the rows of a table that is about to be dropped, or their checksum if they are too many."""
    rows: list[tuple[Values | None, Values | None]] = []
    number = 0
    size = 0
    checksum = 0
    for values in table.read(connection):
        encoded = repr(values).encode()
        number += 1
        size += len(encoded)
        checksum += int.from_bytes(blake3(encoded).digest(8))
        if number <= limits.rows and size <= limits.row_bytes:
            rows.append((values, None))
    if len(rows) == number:
        return TableRows(table.name, table.columns, rows)
    return TableRows(table.name, table.columns, [], number, f"{checksum:x}")
