"""Turns what a statement did into its journal entry, and marks the cells that Apply will fill differently."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from takeback.type.v1.statement_pb2 import Cell, Statement
from takeback_sandbox.databases.engine import Column, Observation, TableRows
from takeback_sandbox.databases.generated import TIMESTAMP, Ledger, plain
from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.tokens import Dialect, Sql

_GENERATORS = re.compile(r"nextval|gen_random_uuid|uuid_generate_v[14]\w*|uuidv[47]|randomblob")
_LOOKS_LIKE_KEY = re.compile(r"(?:^|_)(?i:id|key|pk|fk|ref)$|[a-z]I[dD]$")


class _Spot(NamedTuple):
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


def record(sql: Sql, seen: Observation, ledger: Ledger, position: int) -> tuple[Statement, list[str]]:
    """The entry for the journal's statement number `position`, and advice for its author. The ledger learns it."""
    entry = Statement(
        sql=sql.text, schema_changes=seen.schema.lines, notes=seen.notes, locked_tables=seen.locked_tables
    )
    entry.columns.extend(seen.columns)
    for change in entry.columns:
        if ledger.has_generated(f"{change.table}.{change.column}"):
            change.ClearField("checksum")
    spots = [spot for table in seen.tables for spot in _add_table(entry, table)]
    marker = _Marker(sql, seen, ledger, position)
    ledger.learn_schema(position, seen.schema)
    # In this order: a value that was found cannot repeat one that this statement generated, and a written one can.
    marker.mark_found([spot for spot in spots if not spot.written])
    marker.mark_fresh([spot for spot in spots if spot.written])
    marker.mark_carried([spot for spot in spots if spot.written and not spot.cell.assigned_at_apply])
    advice = [
        f"Warning: {brief(spot.live)} is a generated key, and Apply may assign another. Look the row up with a "
        "subquery instead, or this statement will conflict."
        for spot in spots
        if spot.cell.source and spot.live in sql.literals and not marker.made_here(spot) and "select" not in sql.names
    ]
    return entry, advice[:1]


def _add_table(entry: Statement, table: TableRows) -> Iterator[_Spot]:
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
                    yield _Spot(table, column, cell, value, number, is_new, old is None, written)


class _Marker:
    def __init__(self, sql: Sql, seen: Observation, ledger: Ledger, position: int) -> None:
        self._sql, self._clock, self._ledger, self._position = sql, seen.clock, ledger, position
        self._calls_generator = any(map(_GENERATORS.fullmatch, sql.names))
        self._generates = self._calls_generator or "default" in sql.names
        self._deleted: set[tuple[str, str]] = set()
        self._fresh: set[str] = set()
        self._rows: set[tuple[str, int]] = set()

    def made_here(self, spot: _Spot) -> bool:
        return spot.cell.source.startswith(f"{self._position}:")

    def mark_found(self, spots: list[_Spot]) -> None:
        ledger = self._ledger
        for spot in spots:
            # It may have been written again within the same tick, which the next run need not be.
            if spot.is_new and self._is_clock(spot.live):
                self._mark(spot)
                continue
            if not any(column.key for column in spot.table.columns):
                self._deleted.add((spot.place, spot.live))
            if self._mark_key(spot, spot.column.references) or (spot.column.key and self._mark_key(spot, spot.place)):
                continue
            # A row that the plan did not write holds no generated value, however alike.
            if (spot.place, spot.live) in ledger.written:
                self._mark_copy(spot)
            elif spot.column.generated and spot.place in ledger.added_columns:
                self._mark(spot)

    def mark_fresh(self, spots: list[_Spot]) -> None:
        for spot in spots:
            if self._took_default(spot) or self._is_new_key(spot) or self._is_clock(spot.live):
                self._mark(spot)
                self._fresh.add(spot.live)

    def mark_carried(self, spots: list[_Spot]) -> None:
        for spot in spots:
            if not self._mark_key(spot, spot.column.references) and self._may_be_copy(spot):
                self._mark_copy(spot)
        for spot in spots:
            if spot.column.derived and not spot.cell.assigned_at_apply and (spot.table.name, spot.row) in self._rows:
                self._mark(spot)

    def _took_default(self, spot: _Spot) -> bool:
        # Without a key, an update shows as a delete and an insert.
        if not spot.column.generated or (spot.place, spot.live) in self._deleted:
            return False
        if not spot.inserted:
            return self._generates
        listed = self._sql.inserts.get(_bare_name(spot.table), ())
        if listed is not None and spot.column.name.lower() not in listed:
            return True
        # A list of values may stop short of the last columns.
        if listed is None and "select" not in self._sql.names and spot.live not in self._sql.literals:
            return True
        null_generates = self._sql.dialect is Dialect.SQLITE and spot.column.key and "null" in self._sql.names
        return self._generates or null_generates

    def _is_new_key(self, spot: _Spot) -> bool:
        """A key that the statement generates itself, as in `VALUES (gen_random_uuid(), …)`."""
        is_own_key = spot.inserted and spot.column.key and not spot.column.references
        return self._calls_generator and is_own_key and spot.live not in self._sql.literals

    def _is_clock(self, live: str) -> bool:
        if live in self._sql.literals or not (live.isdigit() or TIMESTAMP.fullmatch(live)):
            return False
        text = plain(live)[:19]
        return any(len(text) == len(first) and first <= text <= last for first, last in self._clock)

    def _may_be_copy(self, spot: _Spot) -> bool:
        sql = self._sql
        is_target = _bare_name(spot.table) in sql.names
        if is_target and spot.live in sql.literals and (not spot.live.isdigit() or "select" not in sql.names):
            return False
        # Small numbers are equal by chance all the time, so it takes more to believe that one is a key.
        if spot.live.lstrip("-").replace(".", "", 1).isdigit():
            by_trigger = not is_target and spot.live in self._fresh
            return by_trigger or bool(_LOOKS_LIKE_KEY.search(spot.column.name))
        return True

    def _mark_key(self, spot: _Spot, place: str) -> bool:
        if known := self._ledger.keys.get((place, spot.live)):
            spot.cell.source, spot.cell.text = known
            self._mark(spot)
        return known is not None

    def _mark_copy(self, spot: _Spot) -> None:
        if patterns := self._ledger.patterns(spot.live):
            spot.cell.patterns.extend(patterns)
            self._mark(spot)

    def _mark(self, spot: _Spot) -> None:
        spot.cell.assigned_at_apply = True
        self._ledger.learn(self._position, spot.place, spot.cell, spot.live)
        self._rows.add((spot.table.name, spot.row))


def _bare_name(table: TableRows) -> str:
    return table.name.rpartition(".")[2].lower()
