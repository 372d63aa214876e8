"""A SQLite transaction that tells what each statement did."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from takeback_sandbox.databases.engine import (
    DatabaseLimits,
    DigestChooser,
    Observation,
    StatementCapabilities,
    StatementError,
    TransactionLostError,
    Watcher,
)
from takeback_sandbox.databases.output import ReturnedRows
from takeback_sandbox.databases.refusals import several_statements
from takeback_sandbox.databases.schema import SchemaObject, describe
from takeback_sandbox.databases.script import COMMIT
from takeback_sandbox.databases.sql_lexer import ParsedSql
from takeback_sandbox.databases.sqlite import commit_proof
from takeback_sandbox.databases.sqlite.authorizer import JOURNALLED_PRAGMAS, refusal_for
from takeback_sandbox.databases.sqlite.columns import dropped_columns
from takeback_sandbox.databases.sqlite.connection import has_deferred_violations, raise_if_full
from takeback_sandbox.databases.sqlite.rows import RowCollector
from takeback_sandbox.databases.sqlite.switches import SWITCHES, Switches, is_on
from takeback_sandbox.databases.sqlite.tables import (
    SqliteTable,
    describe_table,
    display_name,
    find_table,
    list_schema,
    reached_code,
    text_of,
)

_DEFINING = ("create", "alter", "drop")


class SqliteTransaction:
    def __init__(
        self, connection: apsw.Connection, commit_proofs: Path, limits: DatabaseLimits, stop: threading.Event
    ) -> None:
        self._connection = connection
        self._commit_proofs = commit_proofs
        self._limits = limits
        self._stop = stop
        self._file = Path(connection.filename)
        self._proof_file: Path | None = None
        self._deferring = False
        self._deferring_at: dict[str, bool] = {}
        self._switches = Switches(connection)
        try:
            connection.pragma("synchronous", "extra")
            # Exclusive from the start, so that no reader can make the commit fail.
            connection.execute("BEGIN EXCLUSIVE")
        except BaseException:
            connection.close()
            raise

    def control(self, command: str) -> None:
        verb, *_, savepoint = command.split()
        if verb == "SAVEPOINT":
            self._deferring_at[savepoint] = self._deferring
            self._switches.save(savepoint)
        # Deferring foreign keys is not part of the transaction, so only a new one undoes it.
        elif verb == "ROLLBACK" and self._deferring != self._deferring_at[savepoint]:
            raise TransactionLostError("the transaction must be rebuilt")
        elif verb == "ROLLBACK":
            self._switches.restore(savepoint)
        with self._translated():
            self._connection.execute(command)

    def capabilities(self, sql: ParsedSql) -> StatementCapabilities:
        with self._translated():
            return StatementCapabilities([], sql.may_write, code=reached_code(self._connection, sql))

    def execute(
        self, sql: ParsedSql, savepoint: str, timeout: float, once: bool, digest_for: DigestChooser
    ) -> Observation:
        if sql.text == COMMIT:
            return self._end_transaction()
        connection = self._connection
        started = time.time()
        skip_bookkeeping = sql.at(0) in (*_DEFINING, "analyze")
        collector = RowCollector(connection, self._limits, digest_for, skip_bookkeeping)
        with self._limited(timeout):
            schema = self._schema(sql)
            pragmas = self._pragmas(sql)
            if dropped := self._dropped_table(sql):
                collector.add_dropped(dropped)
            columns = dropped_columns(connection, sql)
            connection.preupdate_hook(collector.on_change)
            try:
                seen = Observation(self._run(sql), columns=columns)
            finally:
                connection.preupdate_hook(None)
            after = self._schema(sql)
            for table in self._created_tables(schema, after):
                collector.add_created(table)
            seen.schema = describe(schema, after)
            seen.tables = collector.tables()
            seen.notes = sorted(collector.notes) + [
                f"changed {name} from {pragmas[name]} to {value}"
                for name, value in self._pragmas(sql).items()
                if value != pragmas[name]
            ]
        if not seen.changed and sql.at(0) in ("alter", "reindex", "analyze"):
            seen.notes.append(f"ran {sql.at(0).upper()}")
        seen.clock = _clock(started, time.time() + 1)
        return seen

    def query(self, sql: ParsedSql, timeout: float) -> ReturnedRows:
        with self._limited(timeout):
            return self._run(sql)

    def blocks_others(self) -> bool:
        return False

    def watch(self, watcher: Watcher | None) -> None:
        """Nobody else uses the copy."""

    def used_relations(self) -> frozenset[str]:
        return frozenset()

    def check_deferred(self, savepoint: str) -> Observation:
        self._require_no_deferred_violation()
        with self._limited(self._limits.replay_seconds):
            self._switches.check_foreign_keys()
        return Observation(ReturnedRows())

    def _end_transaction(self) -> Observation:
        """Does for a script's COMMIT what the real one would, except commit."""
        self._require_no_deferred_violation()
        seen = Observation(ReturnedRows())
        if self._connection.pragma("defer_foreign_keys"):
            self._connection.pragma("defer_foreign_keys", False)
            self._deferring = False
            seen.notes.append("changed defer_foreign_keys from 1 to 0")
        return seen

    def _require_no_deferred_violation(self) -> None:
        if has_deferred_violations(self._connection):
            with self._translated():
                broken = self._connection.execute("SELECT * FROM pragma_foreign_key_check LIMIT 1").fetchall()
            where = "".join(f": a row of {table} refers to none in {parent}" for table, _, parent, _ in broken)
            raise StatementError(f"a deferred foreign key is violated{where}")

    def commit_proof(self) -> str:
        with self._translated():
            self._proof_file = commit_proof.issue(self._connection, self._commit_proofs)
        return str(self._proof_file)

    def commit(self) -> None:
        assert self._proof_file
        with self._translated():
            self._connection.execute("COMMIT")
            commit_proof.settle(self._connection, self._proof_file)

    def close(self) -> None:
        self._connection.close()

    def _run(self, sql: ParsedSql) -> ReturnedRows:
        result = ReturnedRows()
        prepared = []
        switched = {}
        may_stop_deferring = self._deferring and not has_deferred_violations(self._connection)

        def authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
            if problem := refusal_for(action, first, second, may_stop_deferring):
                raise problem
            pragma = (first or "").lower() if action == apsw.SQLITE_PRAGMA else ""
            if pragma == "defer_foreign_keys" and second is not None:
                self._deferring = is_on(second)
            if pragma in SWITCHES and second is not None:
                switched[pragma] = is_on(second)
            return apsw.SQLITE_OK

        def starting(cursor: apsw.Cursor, text: str, _: object) -> bool:
            prepared.append(text)
            if len(prepared) > 1:
                raise several_statements()
            result.columns = [name for name, _ in cursor.get_description()]
            return True

        cursor = self._connection.cursor()
        cursor.exec_trace = starting
        self._connection.authorizer = authorize
        try:
            for row in cursor.execute(sql.text[sql.tokens[0].start : sql.tokens[-1].end], can_cache=False):
                result.add(map(text_of, row))
        except UnicodeDecodeError as failure:
            raise StatementError("a value that it returns is not UTF-8. Select it with CAST(… AS BLOB)") from failure
        finally:
            cursor.close(force=True)
            self._connection.authorizer = None
        for pragma, on in switched.items():
            self._switches.set(pragma, on)
        return result

    def _schema(self, sql: ParsedSql) -> dict[str, SchemaObject]:
        if sql.at(0) not in _DEFINING:
            return {}
        return list_schema(self._connection, by_position="rename" in sql.names)

    def _pragmas(self, sql: ParsedSql) -> dict[str, int]:
        names = JOURNALLED_PRAGMAS if sql.at(0) in ("pragma", "explain") else ()
        return {name: self._connection.pragma(name) for name in names}

    def _created_tables(self, before: dict[str, SchemaObject], after: dict[str, SchemaObject]) -> Iterator[SqliteTable]:
        for identity in after.keys() - before.keys():
            if after[identity].kind != "table":
                continue
            schema = identity.partition(".")[0]
            name = after[identity].name.removeprefix(display_name(schema, ""))
            table = describe_table(self._connection, schema, name)
            if table and table.kind == "table":
                yield table

    def _dropped_table(self, sql: ParsedSql) -> SqliteTable | None:
        if not sql.starts_with("drop", "table"):
            return None
        parts, _ = sql.dotted_name(sql.skip(2, "if", "exists"))
        table = find_table(self._connection, parts)
        if table and table.kind == "virtual":  # A search index keeps its rows in a table of its own.
            content = describe_table(self._connection, table.schema, f"{parts[-1]}_content")
            return content if content and content.kind == "shadow" else None
        return table if table and table.kind == "table" else None

    @contextmanager
    def _limited(self, timeout: float) -> Iterator[None]:
        deadline = time.monotonic() + timeout
        self._connection.set_progress_handler(lambda: self._stop.is_set() or time.monotonic() > deadline, 5000)
        try:
            with self._translated():
                yield
        finally:
            self._connection.set_progress_handler(None)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """If the error ended the transaction, as `OR ROLLBACK` does, the rollback to the savepoint finds that out."""
        try:
            yield
        except apsw.InterruptError as failure:
            if self._stop.is_set():
                raise TransactionLostError("it was interrupted") from failure
            raise StatementError("it ran out of time") from failure
        except apsw.Error as failure:
            raise_if_full(failure, self._file)
            raise StatementError(str(failure)) from failure


def _clock(start: float, end: float) -> list[tuple[str, str]]:
    def stamp(moment: time.struct_time) -> str:
        return time.strftime("%Y-%m-%d %H:%M:%S", moment)

    spans = [(stamp(zone(start)), stamp(zone(end))) for zone in (time.gmtime, time.localtime)]
    return [*spans, (str(int(start)), str(int(end)))]
