"""Collects the rows that a statement changes, whatever makes it change them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

import apsw
from blake3 import blake3

from takeback_sandbox.databases.engine import SAMPLE_ROWS, DatabaseLimits, DigestChooser, TableRows, Values
from takeback_sandbox.databases.sqlite.tables import SqliteTable, describe_table, display_name, text_of
from takeback_sandbox.databases.sqlite.tally import Tally


class _Touched:
    """One row, followed through every change to it."""

    def __init__(self, old: Values | None) -> None:
        self.old = old
        self.new: Values | None = None


class RowCollector:
    def __init__(
        self, connection: apsw.Connection, limits: DatabaseLimits, digest_for: DigestChooser, skip_bookkeeping: bool
    ) -> None:
        """`skip_bookkeeping` leaves out SQLite's own tables, which it updates by itself when the schema changes."""
        self._skip_bookkeeping = skip_bookkeeping
        self.notes: set[str] = set()
        self._overflowed = False
        """Whether the rows are too many to list. From then on only samples are followed."""
        self._digest_for = digest_for
        self._tallies: dict[tuple[str, str], Tally] = {}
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
        tally = self._tallies.get(where) or self._start_tally(where)
        if tally is None:
            return
        tally.add(change)
        if self._overflowed and tally.changes > SAMPLE_ROWS:
            return
        try:
            self._follow(where, tally.table, change)
        except (apsw.RangeError, UnicodeDecodeError):
            self.notes.add(f"changed rows of {tally.table.name} that cannot be listed")

    def _start_tally(self, where: tuple[str, str]) -> Tally | None:
        """None for a table whose changes are not followed."""
        _, name = where
        if (self._skip_bookkeeping and name.startswith("sqlite_")) or display_name(*where) in self._whole:
            return None
        if where not in self._tables:
            self._tables[where] = describe_table(self._connection, *where)
        table = self._tables[where]
        # How a search index stores its data differs from run to run.
        if table is None or (table.kind == "shadow" and not table.name.endswith("_content")):
            self.notes.add(f"changed the internal data of {name.rpartition('_')[0]}")
            return None
        self._tallies[where] = Tally(table, self._digest_for(table.name, table.columns))
        return self._tallies[where]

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
            self._overflowed = True

    def add_dropped(self, table: SqliteTable) -> None:
        """Lists the rows of a table that is about to be dropped, for which the hook is not always called."""
        self._whole[table.name] = _removed_rows(self._connection, table, self._limits)

    def add_created(self, table: SqliteTable) -> None:
        """Lists a new table's rows, for which the hook is not called."""
        tally = Tally(table, self._digest_for(table.name, table.columns))
        rows: list[tuple[Values | None, Values | None]] = []
        for values in table.read(self._connection):
            tally.add_row(values)
            if not self._overflowed or len(rows) < SAMPLE_ROWS:
                self._count += 1
                self._weigh(values)
                rows.append((None, values))
        if self._overflowed:
            self._whole[table.name] = TableRows(table.name, table.columns, rows[:SAMPLE_ROWS], summary=tally.summary())
        else:
            self._whole[table.name] = TableRows(table.name, table.columns, rows)

    def tables(self) -> list[TableRows]:
        for where, tally in self._tallies.items():
            samples = self._touched[where][:SAMPLE_ROWS]
            for key, row in self._present[where].items():
                if self._overflowed and row not in samples:
                    continue
                if tally.table.rowid and isinstance(key, int):
                    present = list(tally.table.read(self._connection, key))
                    row.new = present[0] if present else None
                self._weigh(row.new)
        found = list(self._whole.values())
        for where, tally in self._tallies.items():
            touched = self._touched[where][: SAMPLE_ROWS if self._overflowed else None]
            rows = [(row.old, row.new) for row in touched if row.old or row.new]
            summary = tally.summary() if self._overflowed else None
            found.append(TableRows(tally.table.name, tally.table.columns, rows, summary=summary))
        changed = (table for table in found if table.rows or table.unlisted_count or table.summary)
        return sorted(changed, key=lambda table: table.name)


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
