"""Turns what a statement did into its journal entry, and marks the cells that Apply will fill differently."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from takeback.type.v1.statement_pb2 import Cell, Statement
from takeback_sandbox.databases import frozen_times
from takeback_sandbox.databases.data_flow import CLOCK_LITERALS, DataFlow, bare_name
from takeback_sandbox.databases.engine import SAMPLE_LENGTH, Column, Observation, Summary, TableRows
from takeback_sandbox.databases.generated_values import TIMESTAMP, GeneratedValues, plain
from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql

_LOOKS_LIKE_KEY = re.compile(r"(?:^|_)(?i:id|key|pk|fk|ref)$|[a-z]I[dD]$")
_NEVER_REPEATS = 16
"""The length from which a value is not drawn twice by chance."""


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
    sql: ParsedSql, flow: DataFlow, seen: Observation, generated_values: GeneratedValues, position: int
) -> tuple[Statement, list[str]]:
    """The entry for the journal's statement number `position`, and advice for its author.

    `generated_values` learns it.
    """
    entry = Statement(sql=sql.text, notes=seen.notes, locked_tables=seen.locked_tables)
    entry.schema_changes.extend(frozen_times.marked(sql, seen.schema.lines))
    entry.columns.extend(seen.columns)
    for change in entry.columns:
        if generated_values.has_generated(f"{change.table}.{change.column}"):
            change.ClearField("checksum")
    cells: list[_RecordedCell] = []
    for table in seen.tables:
        if table.summary:
            _add_summary(entry, table, table.summary)
            continue
        cells += _add_table(entry, table)
        if any(generated_values.may_differ(f"{table.name}.{column.name}", column) for column in table.columns):
            entry.tables[-1].ClearField("unlisted_checksum")
    marker = _CellMarker(sql, flow, seen, generated_values, position)
    generated_values.learn_schema(position, seen.schema)
    # In this order: a value that was found cannot repeat one that this statement generated, and a written one can.
    marker.mark_found([recorded for recorded in cells if not recorded.written])
    marker.mark_fresh([recorded for recorded in cells if recorded.written])
    marker.mark_carried([recorded for recorded in cells if recorded.written and not recorded.cell.assigned_at_apply])
    if sql.dialect is Dialect.SQLITE:
        _pin_keys(entry, seen, cells, generated_values)
    for table in seen.tables:
        if table.summary:
            generated_values.learn_unlisted(position, table.name, _assigned_columns(table.summary), table.summary.keys)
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


def _assigned_columns(summary: Summary) -> list[str]:
    return list(summary.digest.assigned_columns) if summary.counts.inserted or summary.counts.updated else []


def _pin_keys(entry: Statement, seen: Observation, cells: list[_RecordedCell], generated: GeneratedValues) -> None:
    """Notes the generated keys that the statement may have written out, where no one cell can be followed.

    SQLite may give such a key to somebody else's row before Apply. PostgreSQL's sequences never do.
    """
    places = {
        recorded.column.references
        for recorded in cells
        if recorded.written
        and not recorded.cell.assigned_at_apply
        and generated.is_unlisted(recorded.column.references, recorded.live)
    }
    for table in seen.tables:
        if table.summary and (table.summary.counts.inserted or table.summary.counts.updated):
            places.update(
                column.references for column in table.columns if column.name in table.summary.digest.new_columns
            )
    for place in places:
        if checksum := generated.key_checksum(place):
            entry.key_checksums[place] = checksum


def _add_summary(entry: Statement, table: TableRows, summary: Summary) -> None:
    change = entry.tables.add(
        table=table.name, columns=[column.name for column in table.columns], digest=summary.digest
    )
    assigned = _assigned_columns(summary)
    change.digest.assigned_columns[:] = assigned
    unlisted = summary.counts._asdict()
    for old, new in table.rows:
        kind = "inserted" if old is None else "deleted" if new is None else "updated"
        if not unlisted[kind]:
            continue
        unlisted[kind] -= 1
        row = change.rows.add()
        if old is not None:
            row.old_row.SetInParent()
            row.old_row.cells.extend(Cell(text=_cut(value)) for value in old)
        if new is not None:
            row.new_row.SetInParent()
            for index, (column, value) in enumerate(zip(table.columns, new, strict=True)):
                is_written = old is None or old[index] != value
                row.new_row.cells.add(text=_cut(value), assigned_at_apply=is_written and column.name in assigned)
    change.unlisted_inserted_count = unlisted["inserted"]
    change.unlisted_updated_count = unlisted["updated"]
    change.unlisted_row_count = unlisted["deleted"]


def _cut(value: str | None) -> str | None:
    return f"{value[:SAMPLE_LENGTH]}…" if value and len(value) > SAMPLE_LENGTH else value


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
    def __init__(
        self, sql: ParsedSql, flow: DataFlow, seen: Observation, generated_values: GeneratedValues, position: int
    ) -> None:
        def places(targets: set[str]) -> set[str]:
            return {
                f"{table.name}.{name}"
                for table in seen.tables
                for name in flow.columns(targets, table.name, table.columns)
            }

        earlier = {name for name in generated_values.column_names(sql.names) if not _LOOKS_LIKE_KEY.search(name)}
        self._volatile = places(flow.volatile)
        self._copied = places(flow.fed_by(earlier))
        """The columns that are given values which an earlier statement generated."""
        self._computed = places(flow.computed_from(earlier))
        self._from_unlisted = places(flow.fed_by(generated_values.column_names(sql.names, only_unlisted=True)))
        self._set_columns = flow.set_columns
        self._sql = sql
        self._clock = seen.clock
        self._generated_values = generated_values
        self._position = position
        self._says_default = "default" in sql.names
        self._deleted: set[tuple[str, str]] = set()
        self._fresh: set[str] = set()
        self._rows: set[tuple[str, int]] = set()

    def made_here(self, recorded: _RecordedCell) -> bool:
        return recorded.cell.source.startswith(f"{self._position}:")

    def mark_found(self, cells: list[_RecordedCell]) -> None:
        generated_values = self._generated_values
        for recorded in cells:
            # It may have been written again within the same tick, which the next run need not be.
            if recorded.is_new and (self._is_clock(recorded.live) or self._was_drawn_again(recorded)):
                self._mark(recorded)
                continue
            if not any(column.key for column in recorded.table.columns):
                self._deleted.add((recorded.place, recorded.live))
            if self._mark_key(recorded, recorded.column.references) or (
                recorded.column.key and self._mark_key(recorded, recorded.place)
            ):
                continue
            if generated_values.is_unlisted(recorded.place, recorded.live):
                self._mark(recorded)
            # A row that the plan did not write holds no generated value, however alike.
            elif (recorded.place, recorded.live) in generated_values.written:
                self._mark_copy(recorded)
            elif recorded.column.generated and recorded.place in generated_values.added_columns:
                self._mark(recorded)

    def mark_fresh(self, cells: list[_RecordedCell]) -> None:
        for recorded in cells:
            is_generated = self._took_default(recorded) or self._is_clock(recorded.live)
            # A foreign key is followed to its row where it can be, so its turn comes later.
            if is_generated or (not recorded.column.references and self._is_volatile(recorded)):
                self._mark(recorded)
                self._fresh.add(recorded.live)

    def mark_carried(self, cells: list[_RecordedCell]) -> None:
        for recorded in cells:
            if self._mark_key(recorded, recorded.column.references):
                continue
            is_computed = self._is_computed(recorded)
            if self._is_volatile(recorded) or self._holds_unlisted(recorded):
                self._mark(recorded)
            # A short result may hold a generated value by chance.
            elif self._may_be_copy(recorded) and not (is_computed and len(recorded.live) < _NEVER_REPEATS):
                self._mark_copy(recorded)
            if is_computed and not recorded.cell.assigned_at_apply:
                self._mark(recorded)
        for recorded in cells:
            if (
                recorded.column.derived
                and not recorded.cell.assigned_at_apply
                and (recorded.table.name, recorded.row) in self._rows
            ):
                self._mark(recorded)

    def _is_volatile(self, recorded: _RecordedCell) -> bool:
        return recorded.place in self._volatile and recorded.live.strip().lower() not in CLOCK_LITERALS

    def _was_drawn_again(self, recorded: _RecordedCell) -> bool:
        """Whether the statement gave the cell a volatile value that happens to be the one it had."""
        varies = self._is_volatile(recorded) or self._is_computed(recorded)
        may_repeat = (
            len(recorded.live) < _NEVER_REPEATS or (recorded.place, recorded.live) in self._generated_values.written
        )
        return may_repeat and recorded.column.name.lower() in self._set_columns and varies

    def _holds_unlisted(self, recorded: _RecordedCell) -> bool:
        is_unlisted = self._generated_values.is_unlisted
        # Without a key, an update shows as a delete and an insert.
        if (recorded.place, recorded.live) in self._deleted and is_unlisted(recorded.place, recorded.live):
            return True
        references = recorded.column.references
        return recorded.place in self._from_unlisted and (not references or is_unlisted(references, recorded.live))

    def _is_computed(self, recorded: _RecordedCell) -> bool:
        may_be_the_plans = recorded.inserted or (recorded.table.name, recorded.row) in self._rows
        return may_be_the_plans and recorded.place in self._computed and not recorded.column.references

    def _took_default(self, recorded: _RecordedCell) -> bool:
        # Without a key, an update shows as a delete and an insert.
        if not recorded.column.generated or (recorded.place, recorded.live) in self._deleted:
            return False
        if not recorded.inserted:
            return self._says_default
        listed = self._sql.inserts.get(bare_name(recorded.table.name), ())
        if listed is not None and recorded.column.name.lower() not in listed:
            return True
        # A list of values may stop short of the last columns.
        if listed is None and "select" not in self._sql.names and recorded.live not in self._sql.literals:
            return True
        null_generates = self._sql.dialect is Dialect.SQLITE and recorded.column.key and "null" in self._sql.names
        return self._says_default or null_generates

    def _is_clock(self, live: str) -> bool:
        if live in self._sql.literals or not (live.isdigit() or TIMESTAMP.fullmatch(live)):
            return False
        text = plain(live)[:19]
        return any(len(text) == len(first) and first <= text <= last for first, last in self._clock)

    def _may_be_copy(self, recorded: _RecordedCell) -> bool:
        if recorded.place in self._copied:
            return True
        sql = self._sql
        is_target = bare_name(recorded.table.name) in sql.names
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
