"""Finds the rows that a statement changed, by comparing the snapshots before and after it.

The server counts each table's inserts, updates and deletes, so a search ends as soon as it has found that many. It
tries the places that cost little first, and otherwise reads the table backwards from its end.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from takeback_sandbox.databases.engine import DatabaseLimits, StatementError, TableRows, Values
from takeback_sandbox.databases.output import count
from takeback_sandbox.databases.postgres.connection import PostgresConnection, array
from takeback_sandbox.databases.postgres.snapshots import before, now
from takeback_sandbox.databases.postgres.tables import PostgresTable

_FIRST_PAGES = 8
_MOST_PAGES = 1024
Snapshot = Callable[[PostgresConnection, str], Any]


class TooManyRowsError(Exception):
    """The changed rows are more than the journal lists."""


class Counts(NamedTuple):
    """At least what happened: they include what a block inside the statement rolled back."""

    inserted: int
    updated: int
    deleted: int


class Contents(NamedTuple):
    """All that a table held before it was dropped or emptied."""

    table: PostgresTable
    total: int
    checksum: int
    rows: list[Values] | None
    """None if they are too many to list."""


@dataclass
class _Group:
    """The changes to one table, with those to its partitions."""

    table: PostgresTable
    old: list[Values] = field(default_factory=list)
    new: list[Values] = field(default_factory=list)
    only_updates: bool = True


class RowFinder:
    def __init__(self, connection: PostgresConnection, limits: DatabaseLimits, first_multixact: int) -> None:
        self.notes: list[str] = []
        self._connection = connection
        self._limits = limits
        self._groups: dict[str, _Group] = {}
        self._bytes = 0
        self._deadline = time.monotonic() + connection.timeout
        self._removed_values: defaultdict[str, set[str]] = defaultdict(set)
        # Both tests pass every row version that this transaction wrote or removed, and few others. Where a foreign
        # key's check has also locked a row, its xmax is a multixact.
        self._written = "age(xmin) <= 0"
        self._removed = f"(age(xmax) <= 0 OR {is_recent_multixact(first_multixact)})"

    def find(self, table: PostgresTable, counts: Counts, returned: list[str]) -> None:
        """Adds a table's changes. `returned` are the positions that the statement itself reported."""
        expected_new = counts.inserted + counts.updated
        expected_old = counts.updated + counts.deleted
        old: list[Values] = []
        new: list[Values] = []
        if table.source:
            reported = [f"ctid = ANY ({array(returned)})"] if returned else []
            new = self._search(table, now, before, self._written, reported, expected_new)
            places = [*reported, *self._by_key(table, new)]
            old = self._search(table, before, now, self._removed, places, expected_old)
        if not table.source or (table.filtered and (len(old), len(new)) != (expected_old, expected_new)):
            self.notes.append(not_all_visible(table, counts))
        self._add(table, old, new, only_updates=not counts.inserted and not counts.deleted)

    def add_all(self, table: PostgresTable) -> None:
        """Adds every row of a table that has just been emptied."""
        if table.source:
            self._add(table, [], self._search(table, now, None, "true", [], self._limits.rows + 1), only_updates=False)

    def tables(self) -> list[TableRows]:
        return [TableRows(name, group.table.columns, _pair(group)) for name, group in self._groups.items()]

    def _add(self, table: PostgresTable, old: list[Values], new: list[Values], only_updates: bool) -> None:
        if not old and not new:
            return
        group = self._groups.setdefault(table.name, _Group(table))
        group.old += old
        group.new += new
        group.only_updates &= only_updates
        if sum(max(len(group.old), len(group.new)) for group in self._groups.values()) > self._limits.rows:
            raise TooManyRowsError
        for index, column in enumerate(table.columns):
            self._removed_values[f"{table.name}.{column.name}"].update(filter(None, (row[index] for row in old)))

    def _by_key(self, table: PostgresTable, new: list[Values]) -> Iterator[str]:
        """Where old rows are likely: under the keys of the new ones, or referring to rows that were removed."""
        tests = [
            table.among(column.name, {row[index] or "" for row in new})
            for index, column in enumerate(table.columns)
            if new and column.key and column.name in table.searchable
        ]
        if tests:
            yield " AND ".join(tests)
        for column in table.columns:
            if column.name in table.searchable and (values := self._removed_values.get(column.references)):
                yield table.among(column.name, values)

    def _search(
        self,
        table: PostgresTable,
        here: Snapshot,
        other: Snapshot | None,
        test: str,
        likely: list[str],
        expected: int,
    ) -> list[Values]:
        """The rows that are in one snapshot and not in the other."""
        found: set[str] = set()
        for place in [*likely, *page_ranges(table.pages)]:
            if len(found) >= expected:
                break
            require_time(self._deadline, table)
            positions = f"SELECT json_agg(ctid) FROM {table.rows}"
            candidates = here(self._connection, f"{positions} AND {place} AND {test}") or []
            in_both: list[str] = []
            if candidates and other:
                in_both = other(self._connection, f"{positions} AND ctid = ANY ({array(candidates)})") or []
            found |= set(candidates).difference(in_both)
            if len(found) > self._limits.rows:
                raise TooManyRowsError
        if not found:
            return []
        query = _listing(table, f"ctid = ANY ({array(list(found))})", self._limits.row_bytes - self._bytes)
        size, rows = here(self._connection, query)
        self._bytes += size
        if rows is None:
            raise TooManyRowsError
        return [tuple(row) for row in rows]


def is_recent_multixact(first_multixact: int) -> str:
    return f"mxid_age(xmax) BETWEEN 0 AND mxid_age('{first_multixact}')"


def not_all_visible(table: PostgresTable, counts: Counts) -> str:
    return f"changed {count(sum(counts), 'row')} of {table.name}, not all visible to this role"


def require_time(deadline: float, table: PostgresTable) -> None:
    if time.monotonic() > deadline:
        raise StatementError(f"the search for its rows in {table.name} ran out of time. Raise its `timeout`")


def page_ranges(pages: int) -> Iterator[str]:
    size = _FIRST_PAGES
    while pages > 0:
        yield f"ctid >= '({max(pages - size, 0)},0)' AND ctid < '({pages},0)'"
        pages -= size
        size = min(size * 4, _MOST_PAGES)


def _listing(table: PostgresTable, test: str, most_bytes: int) -> str:
    """A query for the size of some rows, and for the rows unless that is too large."""
    return f"""
        SELECT json_build_array(size, CASE WHEN size <= {most_bytes} THEN (
          SELECT json_agg({table.cells} ORDER BY ctid) FROM {table.rows} AND {test}) END)
        FROM (SELECT coalesce(sum(octet_length({table.cells}::text)), 0) AS size FROM {table.rows} AND {test}) sized
    """


def read_contents(connection: PostgresConnection, table: PostgresTable, limits: DatabaseLimits) -> Contents:
    hashes = f"coalesce(sum(('x' || left(md5({table.cells}::text), 15))::bit(60)::int8), 0)"
    number, checksum = connection.value(f"SELECT json_build_array(count(*), {hashes}) FROM {table.rows}")
    if 0 < number <= limits.rows:
        _, rows = connection.value(_listing(table, "true", limits.row_bytes))
        if rows is not None:
            return Contents(table, number, checksum, [tuple(row) for row in rows])
    return Contents(table, number, checksum, None)


def removed_rows(contents: Iterable[Contents], limits: DatabaseLimits) -> Iterator[TableRows]:
    by_name = defaultdict(list)
    for part in contents:
        if part.total:
            by_name[part.table.name].append(part)
    room = limits.rows
    for name, parts in sorted(by_name.items()):
        total = sum(part.total for part in parts)
        columns = parts[0].table.columns
        if total <= room and all(part.rows for part in parts):
            room -= total
            yield TableRows(name, columns, [(row, None) for part in parts for row in part.rows or ()])
        else:
            yield TableRows(name, columns, [], total, f"{sum(part.checksum for part in parts):x}")


def _pair(group: _Group) -> Sequence[tuple[Values | None, Values | None]]:
    """Joins the two versions of each updated row, where its key or the lack of any other row tells them."""
    if group.only_updates and len(group.old) == len(group.new) == 1:
        return [(group.old[0], group.new[0])]
    indexes = [index for index, column in enumerate(group.table.columns) if column.key]

    def by_key(rows: list[Values]) -> dict[tuple[str, ...], Values]:
        return {tuple(row[index] or "" for index in indexes): row for row in rows}

    old = by_key(group.old)
    new = by_key(group.new)
    if not indexes or len(old) < len(group.old) or len(new) < len(group.new):  # A deferred key can repeat.
        return [*((row, None) for row in group.old), *((None, row) for row in group.new)]
    # Serial keys in the order of their making. Any others keep the table's order, which a replay is likely to repeat.
    keys = sorted(old | new, key=lambda key: [_as_serial(part) for part in key])
    return [(old.get(key), new.get(key)) for key in keys]


def _as_serial(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 20 else 0
