"""Works out all that one statement did, from the server's counters, locks and snapshots."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from takeback.type.v1.statement_pb2 import ColumnChange
from takeback_sandbox.databases.engine import DatabaseLimits, DigestChooser, Observation, RetryableError
from takeback_sandbox.databases.output import ReturnedRows
from takeback_sandbox.databases.postgres.catalog import CatalogChange, catalog_change
from takeback_sandbox.databases.postgres.columns import Loss, conversions, measure
from takeback_sandbox.databases.postgres.connection import PostgresConnection, array
from takeback_sandbox.databases.postgres.rows import (
    Contents,
    Counts,
    RowFinder,
    TooManyRowsError,
    read_contents,
    removed_rows,
)
from takeback_sandbox.databases.postgres.snapshots import FORGET, REMEMBER, before, observing
from takeback_sandbox.databases.postgres.summaries import RowSummariser
from takeback_sandbox.databases.postgres.tables import RELATIONS, PostgresTable, describe_tables
from takeback_sandbox.databases.refusals import GUARDED_SETTINGS, guarded_setting, refusal
from takeback_sandbox.databases.sql_lexer import ParsedSql

_FIRST_USER_OID = 16384
_KEEP_THEIR_ROWS = ("alter", "cluster", "reindex")
_CLOCK = "'YYYY-MM-DD HH24:MI:SS'"

# It runs under the plan's own settings, which are among the things that it reads.
_READING = f"""
SELECT pg_catalog.json_build_array(
  (SELECT pg_catalog.json_object_agg(oid, pg_catalog.json_build_array(relname, relkind, inserted, updated, deleted))
   FROM (SELECT oid, relname, relkind, pg_catalog.pg_stat_get_xact_tuples_inserted(oid) AS inserted,
           pg_catalog.pg_stat_get_xact_tuples_updated(oid) AS updated,
           pg_catalog.pg_stat_get_xact_tuples_deleted(oid) AS deleted
         FROM pg_catalog.pg_class WHERE relkind IN ('r', 'm')) counted WHERE inserted + updated + deleted <> 0),
  (SELECT pg_catalog.json_object_agg(name, setting) FROM (
     SELECT name, setting FROM pg_catalog.pg_settings WHERE source = 'session'
     UNION ALL SELECT 'role', current_user UNION ALL SELECT 'session_authorization', session_user) settings),
  (SELECT pg_catalog.json_object_agg(relname, pg_catalog.pg_sequence_last_value(oid)) FROM pg_catalog.pg_class
   WHERE {{sequences}} AND relkind = 'S' AND pg_catalog.age(xmin) <= 0),
  (SELECT pg_catalog.json_agg(pg_catalog.json_build_array(pg_catalog.to_char(moment, {_CLOCK}),
                                                          pg_catalog.to_char(moment + '1 s', {_CLOCK})))
   FROM (VALUES (pg_catalog.now()), (pg_catalog.clock_timestamp())) moments (at),
        LATERAL (VALUES (at::timestamp), (at AT TIME ZONE 'UTC')) zones (moment)),
  ARRAY(SELECT relname FROM pg_catalog.pg_foreign_table JOIN pg_catalog.pg_class ON oid = ftrelid
        WHERE oid IN (SELECT relation FROM pg_catalog.pg_locks
                      WHERE pid = pg_catalog.pg_backend_pid() AND mode = 'RowExclusiveLock') ORDER BY 1))
"""

_LOCKS = """
SELECT json_agg(json_build_array(relation::int8, mode, c.oid IS NULL AND pg_relation_filenode(relation) IS NOT NULL))
FROM pg_locks LEFT JOIN pg_class c ON c.oid = relation
WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
"""


class _Reading(NamedTuple):
    counters: dict[str, tuple[str, str, int, int, int]]
    settings: dict[str, str]
    sequences: dict[str, int | None]
    """Those that the transaction made or restarted, which no other connection can use yet."""
    clock: list[tuple[str, str]]
    foreign: list[str]
    """The foreign tables that the transaction has written to. No counter shows that."""


class Observer:
    def __init__(
        self,
        connection: PostgresConnection,
        sql: ParsedSql,
        limits: DatabaseLimits,
        first_multixact: int,
        has_side_effects: bool,
        digest_for: DigestChooser,
    ) -> None:
        self._digest_for = digest_for
        self._connection = connection
        self._sql = sql
        self._limits = limits
        self._first_multixact = first_multixact
        self._has_side_effects = has_side_effects
        self._last_try = has_side_effects
        self._removed_tables: set[int] = set()
        self._contents: dict[int, Contents] = {}
        self._losses: list[Loss] = []
        self._columns: list[ColumnChange] = []

    def start(self, timeout: float) -> None:
        self._connection.limit_time(timeout)
        self._start = self._read(f"{REMEMBER}; ")

    def finish(self, result: ReturnedRows, positions: dict[int, list[str]]) -> Observation | None:
        """Returns None if the statement must run again, after `read_values_to_be_lost`."""
        end = self._read()
        seen = Observation(result, clock=_clock(self._start, end))
        self._note_session_changes(seen, end)
        if self._has_side_effects:
            seen.notes += [f"held changes to the foreign table {name}" for name in end.foreign]
        elif end.foreign != self._start.foreign:
            raise refusal("it writes to a foreign table by a name that it computes", "Name the table in the statement")
        self._connection.limit_time(self._connection.timeout)
        counts, catalogs, materialized_views = _written(self._start, end)
        with observing(self._connection):
            exclusive = self._read_locks()
            emptied: set[int] = set()
            if catalogs:
                change = catalog_change(self._connection)
                seen.schema = change.schema
                emptied = set() if self._sql.at(0) in _KEEP_THEIR_ROWS else change.replaced
                self._removed_tables = change.dropped | emptied
                self._losses = self._find_losses(change)
                counts = {oid: changes for oid, changes in counts.items() if oid not in change.replaced}
                seen.locked_tables = self._names_before(exclusive)
            if (self._removed_tables or self._losses) and not self._last_try:
                return None
            seen.columns = self._unread_columns() if self._has_side_effects else self._columns
            self._find_rows(seen, counts, positions, emptied)
        self._connection.script(FORGET)
        seen.notes += [f"filled the materialized view {name}" for name in sorted(materialized_views)]
        if catalogs and not seen.changed:
            seen.notes.append(f"changed the system catalogs, by {self._sql.at(0).upper()}")
        return seen

    def read_values_to_be_lost(self) -> None:
        self._last_try = True
        self._connection.limit_time(self._connection.timeout)
        with observing(self._connection):
            tables = describe_tables(self._connection, self._removed_tables)
            self._contents = {
                table.oid: read_contents(self._connection, table, self._limits) for table in tables if table.source
            }
            altered = describe_tables(self._connection, {loss.oid for loss in self._losses})
        self._columns = measure(self._connection, self._losses, altered)

    def _find_losses(self, change: CatalogChange) -> list[Loss]:
        """A conversion that keeps the table's storage keeps every value."""
        losses = [Loss(oid, column, None) for oid, column in change.dropped_columns]
        for conversion in conversions(self._sql):
            losses += [Loss(oid, conversion.column, conversion) for oid in sorted(change.replaced)]
        return [loss for loss in losses if loss.oid not in self._removed_tables]

    def _unread_columns(self) -> list[ColumnChange]:
        """A statement with side effects runs only once, so what it lost can be named but not counted."""
        tables = describe_tables(self._connection, {loss.oid for loss in self._losses})
        names = {table.oid: table.name for table in tables}
        places = {(names[loss.oid], loss.column, loss.conversion is None) for loss in self._losses}
        return [
            ColumnChange(table=table, column=column, dropped=dropped, incomplete=True)
            for table, column, dropped in sorted(places)
        ]

    def _read(self, first: str = "") -> _Reading:
        query = _READING.replace("{sequences}", str("setval" in self._sql.names))
        counters, settings, sequences, *rest = self._connection.value(first + query)
        return _Reading(counters or {}, settings, sequences or {}, *rest)

    def _note_session_changes(self, seen: Observation, end: _Reading) -> None:
        sql = self._sql
        start = self._start
        for name in sorted(start.settings | end.settings):
            if start.settings.get(name) != end.settings.get(name):
                if name in GUARDED_SETTINGS:
                    raise guarded_setting(name)
                seen.notes.append(f"set {name} to {end.settings.get(name, 'its default')}")
        # The server reports none of these.
        if sql.starts_with("set", "constraints"):
            seen.notes.append("set when constraints are checked")
        elif not seen.notes and (sql.at(0) in ("set", "reset") or "set_config" in sql.names):
            seen.notes.append("changed a setting")
        if sql.at(0) == "notify" or (sql.at(0) in ("select", "with") and "pg_notify" in sql.names):
            seen.notes.append("queued a notification, which Apply sends")
        moved = [name for name, value in end.sequences.items() if start.sequences.get(name) != value]
        seen.notes += [f"set the sequence {name}" for name in sorted(moved)]
        setval_calls = [token for token in sql.tokens if token.text == "setval"]
        seen.contained = bool(moved) and len(moved) == len(setval_calls)

    def _read_locks(self) -> list[int]:
        """Returns the relations that the transaction has locked exclusively."""
        locks = self._connection.value(_LOCKS) or ()
        for _, mode, is_unknown in locks:
            if mode == "RowExclusiveLock" and is_unknown:
                raise RetryableError("it uses a table that is newer than the plan's transaction")
        return [oid for oid, mode, *_ in locks if mode == "AccessExclusiveLock"]

    def _names_before(self, oids: list[int]) -> list[str]:
        """Those that are tables which the statement dropped, emptied or renamed, or in which it lost values."""
        altered = array([str(loss.oid) for loss in self._losses])
        query = f"""SELECT json_agg(quoted ORDER BY quoted) FROM {RELATIONS} c
                    WHERE oid = ANY ({array([str(oid) for oid in oids])}) AND relkind IN ('r', 'p')
                    AND (NOT xmax = '0' OR oid = ANY ({altered}))"""
        return before(self._connection, query) or []

    def _find_rows(
        self, seen: Observation, counts: dict[int, Counts], positions: dict[int, list[str]], emptied: set[int]
    ) -> None:
        if unread := self._removed_tables - self._contents.keys():
            seen.notes.append(f"removed the rows of {len(unread)} of its tables unseen")
        filtered = {part.table.name for part in self._contents.values() if part.table.filtered}
        seen.notes += sorted(f"removed any rows of {name} that this role cannot see" for name in filtered)
        tables = describe_tables(self._connection, counts.keys() | emptied)
        if tables:
            self._connection.script("SET LOCAL enable_seqscan = off")
        summariser = None
        # The counters give only an upper bound, so the rows may yet be few enough to list.
        if sum(map(sum, counts.values())) > self._limits.rows:
            summariser = self._summarise(tables, counts, emptied)
        finder: RowFinder | RowSummariser | None = summariser
        if summariser is None or summariser.listed_rows <= self._limits.rows:
            with suppress(TooManyRowsError):
                finder = self._list(tables, counts, positions, emptied)
        finder = finder or self._summarise(tables, counts, emptied)
        found = [*removed_rows(self._contents.values(), self._limits), *finder.tables()]
        seen.tables = sorted(found, key=lambda table: table.name)
        seen.notes += finder.notes

    def _list(
        self, tables: list[PostgresTable], counts: dict[int, Counts], positions: dict[int, list[str]], emptied: set[int]
    ) -> RowFinder:
        finder = RowFinder(self._connection, self._limits, self._first_multixact)
        # The statement's own table first, since its rows say where to look in the others.
        for table in sorted(tables, key=lambda table: table.oid not in positions):
            if table.oid in emptied:
                finder.add_all(table)
            else:
                finder.find(table, counts[table.oid], positions.get(table.oid, []))
        return finder

    def _summarise(self, tables: list[PostgresTable], counts: dict[int, Counts], emptied: set[int]) -> RowSummariser:
        summariser = RowSummariser(self._connection, self._first_multixact, self._digest_for)
        for table in tables:
            if table.oid in emptied:
                summariser.add_all(table)
            else:
                summariser.find(table, counts[table.oid])
        return summariser


class _Written(NamedTuple):
    """The relations whose counters have moved."""

    tables: dict[int, Counts]
    catalogs: set[str]
    materialized_views: set[str]


def _written(start: _Reading, end: _Reading) -> _Written:
    written = _Written({}, set(), set())
    for oid, (name, kind, inserted, updated, deleted) in end.counters.items():
        earlier = Counts(*start.counters[oid][2:]) if oid in start.counters else Counts(0, 0, 0)
        moved = Counts(inserted - earlier.inserted, updated - earlier.updated, deleted - earlier.deleted)
        if not any(moved):
            continue
        if kind == "m":
            written.materialized_views.add(name)
        elif int(oid) < _FIRST_USER_OID:
            written.catalogs.add(name)
        else:
            written.tables[int(oid)] = moved
    return written


def _clock(start: _Reading, end: _Reading) -> list[tuple[str, str]]:
    return [(first, last) for (first, _), (_, last) in zip(start.clock, end.clock, strict=True)]
