"""Turns what a statement did into its journal entry, and marks the cells that Apply will fill differently."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from takeback.type.v1.statement_pb2 import Cell, Statement
from takeback_sandbox.databases.engine import Column, Observation, TableRows
from takeback_sandbox.databases.generated_values import TIMESTAMP, GeneratedValues, plain
from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql

_GENERATORS = re.compile(r"nextval|gen_random_uuid|uuid_generate_v[14]\w*|uuidv[47]|randomblob")
_LOOKS_LIKE_KEY = re.compile(r"(?:^|_)(?i:id|key|pk|fk|ref)$|[a-z]I[dD]$")


class _RecordedCell(NamedTuple):
    """A recorded cell that is not NULL."""

    table: TableRows
    column: Column
    cell: Cell
    live: str
    row: int
    is_new: bool
    inserted: bool
    written: bool
    """Whether the statement gave it this value, rather than found it."""

    @property
    def place(self) -> str:
        return f"{self.table.name}.{self.column.name}"


def record(
    sql: ParsedSql, seen: Observation, generated_values: GeneratedValues, position: int
) -> tuple[Statement, list[str]]:
    """The entry for the journal's statement number `position`, and advice for its author.

    `generated_values` learns it.
    """
    entry = Statement(
        sql=sql.text, schema_changes=seen.schema.lines, notes=seen.notes, locked_tables=seen.locked_tables
    )
    entry.columns.extend(seen.columns)
    for change in entry.columns:
        if generated_values.has_generated(f"{change.table}.{change.column}"):
            change.ClearField("checksum")
    cells = [recorded for table in seen.tables for recorded in _add_table(entry, table)]
    marker = _CellMarker(sql, seen, generated_values, position)
    generated_values.learn_schema(position, seen.schema)
    # In this order: a value that was found cannot repeat one that this statement generated, and a written one can.
    marker.mark_found([recorded for recorded in cells if not recorded.written])
    marker.mark_fresh([recorded for recorded in cells if recorded.written])
    marker.mark_carried([recorded for recorded in cells if recorded.written and not recorded.cell.assigned_at_apply])
    advice = [
        f"Warning: {brief(recorded.live)} is a generated key, and Apply may assign another. Look the row up with a "
        "subquery instead, or this statement will conflict."
        for recorded in cells
        if recorded.cell.source
        and recorded.live in sql.literals
        and not marker.made_here(recorded)
        and "select" not in sql.names
    ]
    return entry, advice[:1]


def _add_table(entry: Statement, table: TableRows) -> Iterator[_RecordedCell]:
    change = entry.tables.add(
        table=table.name,
        columns=[column.name for column in table.columns],
        unlisted_row_count=table.unlisted_count,
        unlisted_checksum=table.unlisted_checksum,
    )
    for number, (old, new) in enumerate(table.rows):
        row = change.rows.add()
        for values, target, is_new in ((old, row.old_row, False), (new, row.new_row, True)):
            if values is None:
                continue
            target.SetInParent()
            for index, (column, value) in enumerate(zip(table.columns, values, strict=True)):
                cell = target.cells.add(text=value)
                if value is not None:
                    written = old is None or old[index] != value
                    yield _RecordedCell(table, column, cell, value, number, is_new, old is None, written)


class _CellMarker:
    def __init__(self, sql: ParsedSql, seen: Observation, generated_values: GeneratedValues, position: int) -> None:
        self._sql = sql
        self._clock = seen.clock
        self._generated_values = generated_values
        self._position = position
        self._calls_generator = any(map(_GENERATORS.fullmatch, sql.names))
        self._generates = self._calls_generator or "default" in sql.names
        self._deleted: set[tuple[str, str]] = set()
        self._fresh: set[str] = set()
        self._rows: set[tuple[str, int]] = set()

    def made_here(self, recorded: _RecordedCell) -> bool:
        return recorded.cell.source.startswith(f"{self._position}:")

    def mark_found(self, cells: list[_RecordedCell]) -> None:
        generated_values = self._generated_values
        for recorded in cells:
            # It may have been written again within the same tick, which the next run need not be.
            if recorded.is_new and self._is_clock(recorded.live):
                self._mark(recorded)
                continue
            if not any(column.key for column in recorded.table.columns):
                self._deleted.add((recorded.place, recorded.live))
            if self._mark_key(recorded, recorded.column.references) or (
                recorded.column.key and self._mark_key(recorded, recorded.place)
            ):
                continue
            # A row that the plan did not write holds no generated value, however alike.
            if (recorded.place, recorded.live) in generated_values.written:
                self._mark_copy(recorded)
            elif recorded.column.generated and recorded.place in generated_values.added_columns:
                self._mark(recorded)

    def mark_fresh(self, cells: list[_RecordedCell]) -> None:
        for recorded in cells:
            if self._took_default(recorded) or self._is_new_key(recorded) or self._is_clock(recorded.live):
                self._mark(recorded)
                self._fresh.add(recorded.live)

    def mark_carried(self, cells: list[_RecordedCell]) -> None:
        for recorded in cells:
            if not self._mark_key(recorded, recorded.column.references) and self._may_be_copy(recorded):
                self._mark_copy(recorded)
        for recorded in cells:
            if (
                recorded.column.derived
                and not recorded.cell.assigned_at_apply
                and (recorded.table.name, recorded.row) in self._rows
            ):
                self._mark(recorded)

    def _took_default(self, recorded: _RecordedCell) -> bool:
        # Without a key, an update shows as a delete and an insert.
        if not recorded.column.generated or (recorded.place, recorded.live) in self._deleted:
            return False
        if not recorded.inserted:
            return self._generates
        listed = self._sql.inserts.get(_bare_name(recorded.table), ())
        if listed is not None and recorded.column.name.lower() not in listed:
            return True
        # A list of values may stop short of the last columns.
        if listed is None and "select" not in self._sql.names and recorded.live not in self._sql.literals:
            return True
        null_generates = self._sql.dialect is Dialect.SQLITE and recorded.column.key and "null" in self._sql.names
        return self._generates or null_generates

    def _is_new_key(self, recorded: _RecordedCell) -> bool:
        """A key that the statement generates itself, as in `VALUES (gen_random_uuid(), …)`."""
        is_own_key = recorded.inserted and recorded.column.key and not recorded.column.references
        return self._calls_generator and is_own_key and recorded.live not in self._sql.literals

    def _is_clock(self, live: str) -> bool:
        if live in self._sql.literals or not (live.isdigit() or TIMESTAMP.fullmatch(live)):
            return False
        text = plain(live)[:19]
        return any(len(text) == len(first) and first <= text <= last for first, last in self._clock)

    def _may_be_copy(self, recorded: _RecordedCell) -> bool:
        sql = self._sql
        is_target = _bare_name(recorded.table) in sql.names
        if is_target and recorded.live in sql.literals and (not recorded.live.isdigit() or "select" not in sql.names):
            return False
        # Small numbers are equal by chance all the time, so it takes more to believe that one is a key.
        if recorded.live.lstrip("-").replace(".", "", 1).isdigit():
            by_trigger = not is_target and recorded.live in self._fresh
            return by_trigger or bool(_LOOKS_LIKE_KEY.search(recorded.column.name))
        return True

    def _mark_key(self, recorded: _RecordedCell, place: str) -> bool:
        if known := self._generated_values.keys.get((place, recorded.live)):
            recorded.cell.source, recorded.cell.text = known
            self._mark(recorded)
        return known is not None

    def _mark_copy(self, recorded: _RecordedCell) -> None:
        if patterns := self._generated_values.patterns(recorded.live):
            recorded.cell.patterns.extend(patterns)
            self._mark(recorded)

    def _mark(self, recorded: _RecordedCell) -> None:
        recorded.cell.assigned_at_apply = True
        self._generated_values.learn(self._position, recorded.place, recorded.cell, recorded.live)
        self._rows.add((recorded.table.name, recorded.row))


def _bare_name(table: TableRows) -> str:
    return table.name.rpartition(".")[2].lower()
