"""Counts and checksums the rows that a statement changed on the server, when they are too many to list.

The statement runs in a subtransaction of its own, whose id is in the header of nearly every row version that it wrote
or removed. Only the other versions that may be its own are looked up one by one, in the other snapshot.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from takeback.type.v1.statement_pb2 import RowDigest
from takeback_sandbox.databases.engine import SAMPLE_LENGTH, SAMPLE_ROWS, DigestChooser, Summary, TableRows, Values
from takeback_sandbox.databases.postgres.connection import PostgresConnection, literal
from takeback_sandbox.databases.postgres.rows import (
    Counts,
    Snapshot,
    is_recent_multixact,
    not_all_visible,
    page_ranges,
    require_time,
)
from takeback_sandbox.databases.postgres.snapshots import before, now
from takeback_sandbox.databases.postgres.tables import PostgresTable
from takeback_sandbox.databases.sql_lexer import quote_name
from takeback_shared.contracts.statements import RowCounts

_OWN_ID = """
SELECT json_build_array(transactionid::text, age(transactionid)) FROM pg_locks
WHERE pid = pg_backend_pid() AND locktype = 'transactionid' AND mode = 'ExclusiveLock'
ORDER BY age(transactionid) LIMIT 1
"""
_TOTALS = """
SELECT json_build_array(
  count(*) FILTER (WHERE {sure}), coalesce(sum(hashtextextended(ROW({columns})::text, 0)) FILTER (WHERE {sure}), 0),
  min({key}) FILTER (WHERE {sure}), max({key}) FILTER (WHERE {sure}), (array_agg(ctid) FILTER (WHERE NOT {sure}))::text)
FROM {rows} AND {test}
"""


class _Versions(NamedTuple):
    """How to find the row versions that are in one snapshot, and not in the other."""

    here: Snapshot
    other: Snapshot
    possible: str
    """A test that all of them pass."""
    sure: str
    """A test that only they pass, unless a row of the other snapshot passes `doubt`."""
    doubt: str


@dataclass
class _Totals:
    count: int = 0
    checksum: int = 0
    keys: list[int] = field(default_factory=list)
    """The least and the greatest."""
    samples: str = "false"
    """A test that some of the versions pass."""


@dataclass
class _Group:
    """The changes to one table, with those to its partitions."""

    table: PostgresTable
    digest: RowDigest
    counts: RowCounts = field(default=RowCounts(0, 0, 0))
    old_checksum: int = 0
    new_checksum: int = 0
    keys: list[int] = field(default_factory=list)
    samples: list[tuple[Values | None, Values | None]] = field(default_factory=list)


class RowSummariser:
    def __init__(self, connection: PostgresConnection, first_multixact: int, digest_for: DigestChooser) -> None:
        self.notes: list[str] = []
        self._connection = connection
        self._digest_for = digest_for
        self._groups: dict[str, _Group] = {}
        self._deadline = time.monotonic() + connection.timeout
        own, age = connection.value(_OWN_ID)
        wrote = f"xmin = '{own}'"
        removed = f"xmax = '{own}'"
        self._new = _Versions(now, before, f"age(xmin) <= {age}", wrote, wrote)
        # A row that the statement only locked has its id too.
        possible = f"(age(xmax) <= {age} OR {is_recent_multixact(first_multixact)})"
        self._old = _Versions(before, now, possible, removed, f"{removed} AND NOT {wrote}")

    @property
    def listed_rows(self) -> int:
        """How many rows a list of the changes would count against its limit."""
        all_counts = (group.counts for group in self._groups.values())
        return sum(counts.updated + max(counts.inserted, counts.deleted) for counts in all_counts)

    def find(self, table: PostgresTable, counts: Counts) -> None:
        expected = (counts.updated + counts.deleted, counts.inserted + counts.updated)
        found = self._add(table, self._new, *expected, most_updated=counts.updated) if table.source else None
        if found is None or (table.filtered and found != expected):
            self.notes.append(not_all_visible(table, counts))

    def add_all(self, table: PostgresTable) -> None:
        """Adds every row of a table that has just been emptied."""
        if table.source:
            self._add(table, _Versions(now, now, "true", "true", "false"), 0, sys.maxsize, most_updated=0)

    def tables(self) -> list[TableRows]:
        tables = []
        for name, group in self._groups.items():
            group.digest.old_checksum = f"{group.old_checksum:x}"
            group.digest.new_checksum = f"{group.new_checksum:x}"
            key = _serial_key(group.table)
            spans = {}
            if key and group.keys and not group.counts.updated:
                spans[key] = range(min(group.keys), max(group.keys) + 1)
            summary = Summary(group.counts, group.digest, spans)
            tables.append(TableRows(name, group.table.columns, group.samples, summary=summary))
        return tables

    def _add(
        self, table: PostgresTable, new_versions: _Versions, most_old: int, most_new: int, most_updated: int
    ) -> tuple[int, int]:
        """Returns how many old and new versions it found."""
        group = self._groups.get(table.name) or _Group(table, self._digest_for(table.name, table.columns))
        old = self._total(table, self._old, group.digest.old_columns, most_old)
        new = self._total(table, new_versions, group.digest.new_columns, most_new)
        if old.count or new.count:
            # The server also counts a row that is updated twice, or inserted and then updated.
            updated = min(most_updated, old.count, new.count)
            counts = RowCounts(new.count - updated, updated, old.count - updated)
            group.counts = RowCounts(*map(sum, zip(group.counts, counts, strict=True)))
            group.old_checksum += old.checksum
            group.new_checksum += new.checksum
            group.keys += new.keys
            if len(group.samples) < SAMPLE_ROWS:
                group.samples += self._old_samples(table, old, counts) + self._new_samples(table, new, counts)
            self._groups[table.name] = group
        return old.count, new.count

    def _total(self, table: PostgresTable, versions: _Versions, columns: Sequence[str], most: int) -> _Totals:
        key = _serial_key(table) if versions.here is now else None
        totals = _Totals()

        def read(test: str, sure: str) -> tuple[_Totals, str | None]:
            """The totals of the versions that are sure, and the positions of the others."""
            query = _TOTALS.format(
                rows=table.rows,
                test=test,
                sure=sure,
                columns=", ".join(map(quote_name, columns)),
                key=quote_name(key) if key else "NULL::int",
            )
            number, checksum, *keys, unsure = versions.here(self._connection, query)
            return _Totals(number, checksum, [key for key in keys if key is not None], f"{test} AND {sure}"), unsure

        def add(part: _Totals) -> None:
            if part.count:
                totals.count += part.count
                totals.checksum += part.checksum
                totals.keys += part.keys
                totals.samples = part.samples

        for pages in page_ranges(table.pages):
            if totals.count >= most:
                break
            require_time(self._deadline, table)
            test = f"{pages} AND ({versions.sure} OR {versions.possible})"
            part, unsure = read(test, versions.sure)
            doubt = f"SELECT to_json(EXISTS (SELECT FROM {table.rows} AND {pages} AND {versions.doubt}))"
            if part.count and versions.other(self._connection, doubt):
                part, unsure = read(test, "false")
            add(part)
            if unsure:
                positions = f"{literal(unsure)}::tid[]"
                only_here = f"""SELECT to_json(array_agg(ctid)::text) FROM (SELECT unnest({positions}) AS ctid
                                EXCEPT SELECT ctid FROM {table.rows} AND ctid = ANY ({positions})) rest"""
                if rest := versions.other(self._connection, only_here):
                    part, _ = read(f"ctid = ANY ({literal(rest)})", "true")
                    add(part)
        return totals

    def _old_samples(
        self, table: PostgresTable, old: _Totals, counts: RowCounts
    ) -> list[tuple[Values | None, Values | None]]:
        rows = self._some_rows(table, before, old.samples) if old.count else {}
        if not counts.updated:
            return [(row, None) for row in rows.values()]
        if not (table.source or "").startswith("ONLY "):  # The role may read the partition only through its parent.
            return []
        samples: list[tuple[Values | None, Values | None]] = []
        for position, row in rows.items():
            # This follows a row to its latest version, whatever became of its key.
            latest = self._connection.value(f"SELECT to_json(currtid2({table.oid}::regclass::text, '{position}'))")
            samples.append((row, self._some_rows(table, now, f"ctid = '{latest}'").get(latest)))
        return samples

    def _new_samples(
        self, table: PostgresTable, new: _Totals, counts: RowCounts
    ) -> list[tuple[Values | None, Values | None]]:
        rows = list(self._some_rows(table, now, new.samples).values()) if counts.inserted else []
        if counts.updated:
            rows = [row for row in rows if self._has_new_key(table, row)]
        return [(None, row) for row in rows]

    def _has_new_key(self, table: PostgresTable, row: Values) -> bool:
        key = {column.name: value or "" for column, value in zip(table.columns, row, strict=True) if column.key}
        if not key or not all(name in table.searchable and len(key[name]) <= SAMPLE_LENGTH for name in key):
            return False
        test = " AND ".join(table.among(name, [value]) for name, value in key.items())
        return not self._some_rows(table, before, test)

    def _some_rows(self, table: PostgresTable, snapshot: Snapshot, test: str) -> dict[str, Values]:
        """By their positions."""
        cells = ", ".join(f"left({quote_name(column.name)}::text, {SAMPLE_LENGTH + 1})" for column in table.columns)
        query = f"""SELECT json_object_agg(ctid::text, cells)
                    FROM (SELECT ctid, ARRAY[{cells}]::text[] AS cells
                          FROM {table.rows} AND {test} LIMIT {SAMPLE_ROWS}) found"""
        return {position: tuple(row) for position, row in (snapshot(self._connection, query) or {}).items()}


def _serial_key(table: PostgresTable) -> str | None:
    keys = (column.name for column in table.columns if column.key and column.generated)
    return next((name for name in keys if table.searchable.get(name) == "int8"), None)
