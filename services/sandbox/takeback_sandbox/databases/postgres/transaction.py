"""A transaction on the real database that tells what each statement did."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from takeback_sandbox.databases.engine import (
    DatabaseLimits,
    DigestChooser,
    Observation,
    StatementCapabilities,
    StatementError,
    TransactionLostError,
    Watcher,
    no_columns,
)
from takeback_sandbox.databases.output import ReturnedRows
from takeback_sandbox.databases.postgres.connection import (
    MIN_TIMEOUT_SECONDS,
    PostgresConnection,
    ServerError,
    milliseconds,
)
from takeback_sandbox.databases.postgres.durability import commit_and_chain, flush_log_beside
from takeback_sandbox.databases.postgres.estimates import shield_estimates
from takeback_sandbox.databases.postgres.lookout import Lookout, lowered
from takeback_sandbox.databases.postgres.observer import Observer
from takeback_sandbox.databases.postgres.returning import with_positions
from takeback_sandbox.databases.postgres.session import Deferrable, Session, set_constraints
from takeback_sandbox.databases.postgres.side_effects import capabilities_of
from takeback_sandbox.databases.refusals import (
    REHEARSAL_RUNS_IT,
    TIMEOUTS,
    needs_rehearsal,
    not_transactional,
    setting_of,
)
from takeback_sandbox.databases.script import COMMIT
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql

_NOT_IN_TRANSACTION = "25001"
_ENDS_TRANSACTION = "2D000"
_NO_SUCH_TABLE = "42P01"
_NO_SUCH_SCHEMA = "3F000"
_NOT_ALLOWED = "42501"
_IN_USE = "55006"
_NEW_ENUM_VALUE = "55P04"
_APPLY_IDLE_SECONDS = 600
_IDENTIFY = """
SELECT json_build_array(
  pg_current_xact_id()::text, (mxid_age('1')::int8 + 1) & 4294967295, pg_backend_pid(),
  CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END)
"""
_BLOCKS_OTHERS = """
SELECT pg_catalog.to_json(EXISTS (
  SELECT FROM pg_catalog.pg_locks
  WHERE NOT granted AND pg_catalog.pg_backend_pid() = ANY (pg_catalog.pg_blocking_pids(pid))))
"""
_USED_RELATIONS = """
SELECT pg_catalog.json_agg(relname) FROM pg_catalog.pg_class WHERE oid >= 16384
AND oid IN (SELECT relation FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid())
"""


class _Run(NamedTuple):
    """The arguments of `execute` that hold for all that it runs."""

    timeout: float
    once: bool
    digest_for: DigestChooser


class _Answer(NamedTuple):
    result: ReturnedRows
    positions: dict[int, list[str]]
    """By table, where the statement said that its rows are."""


class PostgresTransaction:
    def __init__(
        self, location: str, limits: DatabaseLimits, stop: threading.Event, to_lock: Sequence[str] | None
    ) -> None:
        """`to_lock` is None for a sandbox's transaction, and a list for Apply's."""
        self._location = location
        self._limits = limits
        self._stop = stop
        self._applying = to_lock is not None
        self._connection = PostgresConnection(location, stop)
        self._session = Session(self._connection, limits)
        self._lookout: Lookout | None = None
        # The sandbox lets go sooner. The server's limit is for a service that has frozen.
        idle = _APPLY_IDLE_SECONDS if self._applying else limits.idle_seconds * 2
        try:
            # One snapshot for the whole transaction, so that the states before and after a statement differ by
            # nothing but that statement.
            self._connection.script(
                f"""BEGIN ISOLATION LEVEL REPEATABLE READ;
                SET LOCAL statement_timeout = {milliseconds(self._connection.timeout)};
                SET LOCAL lock_timeout = {milliseconds(limits.lock_seconds)};
                SET LOCAL idle_in_transaction_session_timeout = {milliseconds(idle)};
                SET LOCAL client_connection_check_interval = 100;
                SET LOCAL standard_conforming_strings = on"""
            )
            for table in to_lock or ():
                self._lock(table)
            self._id, self._first_multixact, self._pid, _ = self._connection.value(_IDENTIFY)
        except BaseException:
            self.close()
            raise

    def _lock(self, table: str) -> None:
        """Before the snapshot is taken: a table that is dropped or emptied must hold no row that it hides."""
        self._connection.script("SAVEPOINT takeback_lock")
        try:
            list(self._connection.stream(f"LOCK TABLE ONLY {table} IN ACCESS EXCLUSIVE MODE", MIN_TIMEOUT_SECONDS))
        except ServerError as failure:
            # The plan made the table itself, or locks it only in passing, as the target of a foreign key.
            if failure.code not in (_NO_SUCH_TABLE, _NO_SUCH_SCHEMA, _NOT_ALLOWED):
                raise
            self._connection.script("ROLLBACK TO SAVEPOINT takeback_lock")
        self._connection.script("RELEASE SAVEPOINT takeback_lock")

    def control(self, command: str) -> None:
        self._connection.script(command)
        verb, *_, savepoint = command.split()
        if verb == "SAVEPOINT":
            self._session.save(savepoint)
        elif verb == "ROLLBACK":
            self._session.restore(savepoint)

    def capabilities(self, sql: ParsedSql) -> StatementCapabilities:
        # Reading a view's definition locks it, and may fail.
        self._connection.script("SAVEPOINT takeback_effects")
        try:
            return capabilities_of(self._connection, sql)
        finally:
            self._connection.script("ROLLBACK TO SAVEPOINT takeback_effects; RELEASE SAVEPOINT takeback_effects")

    def execute(
        self, sql: ParsedSql, savepoint: str, timeout: float, once: bool, digest_for: DigestChooser
    ) -> Observation:
        self._connection.timeout = max(timeout, MIN_TIMEOUT_SECONDS)
        run = _Run(self._session.statement_seconds(timeout), once, digest_for)
        if sql.text == COMMIT:
            seen = self._check_now(self._session.deferrable(), savepoint, run)
            seen.notes += self._session.end_transaction()
            return seen
        self._session.before(sql)
        setting = setting_of(sql)
        if setting and setting.name in TIMEOUTS:
            return Observation(ReturnedRows(), notes=[self._session.set_timeout(sql, setting)])
        seen = self._observe_after_checks(sql, savepoint, run, checked=frozenset())
        self._session.after(sql)
        return seen

    def query(self, sql: ParsedSql, timeout: float) -> ReturnedRows:
        self._connection.limit_time(timeout)
        return self._run(sql.text, timeout, extra_columns=0).result

    def blocks_others(self) -> bool:
        return bool(self._connection.value(_BLOCKS_OTHERS))

    def watch(self, watcher: Watcher | None) -> None:
        if self._lookout:
            if self._lookout.watcher is watcher:
                return
            self._lookout.close()
        self._lookout = Lookout(self._location, self._stop, self._pid, watcher) if watcher else None
        self._connection.on_wait = self._lookout.look if self._lookout else None

    def used_relations(self) -> frozenset[str]:
        return lowered(self._connection.value(_USED_RELATIONS))

    def check_deferred(self, savepoint: str) -> Observation:
        timeout = self._limits.replay_seconds
        self._connection.timeout = max(timeout, MIN_TIMEOUT_SECONDS)
        return self._observe_checks("SET CONSTRAINTS ALL IMMEDIATE", savepoint, _Run(timeout, False, no_columns))

    def _observe_after_checks(
        self, sql: ParsedSql, savepoint: str, run: _Run, checked: frozenset[Deferrable]
    ) -> Observation:
        """The server alters no table that has deferred checks to come, so those are made first."""
        try:
            return self._observe(sql, savepoint, run)
        except ServerError as failure:
            if failure.code != _IN_USE:
                raise
            self._connection.script(f"ROLLBACK TO SAVEPOINT {savepoint}")
            pending = [each for each in self._session.deferrable() if each.is_about(str(failure))]
            if not pending:
                raise
            if run.once or checked.issuperset(pending):
                remedy = "Run `SET CONSTRAINTS ALL IMMEDIATE` between the change to its rows and this"
                raise StatementError(f"{failure}. {remedy}") from failure
        try:
            checks = self._check_now(pending, savepoint, run)
        except ServerError as failure:
            first = f"the deferred constraints of {pending[0].table} must hold before it can run"
            raise StatementError(f"{first}: {failure}") from failure
        self._connection.script("SAVEPOINT takeback_checked")
        seen = self._observe_after_checks(sql, "takeback_checked", run, checked.union(pending))
        self._connection.script("RELEASE SAVEPOINT takeback_checked")
        seen.tables[:0] = checks.tables
        seen.notes[:0] = checks.notes
        seen.schema.lines[:0] = checks.schema.lines
        seen.clock += checks.clock
        return seen

    def _check_now(self, constraints: Sequence[Deferrable], savepoint: str, run: _Run) -> Observation:
        """Makes their pending checks, and leaves each in the mode that it had."""
        if not constraints:
            return Observation(ReturnedRows())
        seen = self._observe_checks(set_constraints(constraints, "IMMEDIATE"), savepoint, run)
        self._session.defer_again(constraints)
        return seen

    def _observe_checks(self, command: str, savepoint: str, run: _Run) -> Observation:
        seen = self._observe(ParsedSql(command, Dialect.POSTGRESQL), savepoint, run)
        seen.notes.remove("set when constraints are checked")
        return seen

    def _observe(self, sql: ParsedSql, savepoint: str, run: _Run) -> Observation:
        observer = Observer(self._connection, sql, self._limits, self._first_multixact, run.once, run.digest_for)
        while True:
            extended = with_positions(self._connection, sql, self._limits.rows)
            shield_estimates(self._connection, sql, self._applying)
            observer.start(run.timeout)
            answer = self._run(extended or sql.text, run.timeout, extra_columns=2 if extended else 0)
            if seen := observer.finish(answer.result, answer.positions):
                return seen
            # No snapshot shows the values of a table or column that is gone, so they are read before it runs again.
            self._connection.script(f"ROLLBACK TO SAVEPOINT {savepoint}")
            observer.read_values_to_be_lost()

    def commit_proof(self) -> str:
        """The transaction's id, once the server's log has it."""
        flush_log_beside(self._location, self._stop)
        return str(self._id)

    def commit(self) -> None:
        commit_and_chain(self._connection)

    def close(self) -> None:
        self.watch(None)
        self._connection.close()

    def _run(self, text: str, timeout: float, extra_columns: int) -> _Answer:
        result = ReturnedRows()
        positions = defaultdict[int, list[str]](list)
        self._connection.on_notice = result.add_notice
        try:
            for part in self._connection.stream(text, timeout):
                width = part.nfields - extra_columns
                if not result.columns:
                    result.columns = [_text(part.fname(index)) or "" for index in range(width)]
                if not part.ntuples:
                    continue
                if extra_columns and result.row_count <= self._limits.rows:
                    table_oid = int(part.get_value(0, width) or 0)
                    positions[table_oid].append(_text(part.get_value(0, width + 1)) or "")
                result.add(_text(part.get_value(0, index)) for index in range(width))
        except ServerError as failure:
            if failure.code == _NOT_IN_TRANSACTION:
                raise not_transactional("this kind of statement") from failure
            if failure.code == _ENDS_TRANSACTION:
                raise needs_rehearsal("it commits or rolls back", "Leave that out") from failure
            if failure.code == _NEW_ENUM_VALUE:
                remedy = f"The whole plan is one transaction, so use the value in a later plan, or {REHEARSAL_RUNS_IT}"
                raise StatementError(f"{failure}. {remedy}") from failure
            raise
        finally:
            self._connection.on_notice = None
        if not self._connection.in_transaction:
            self.close()
            raise TransactionLostError("it ended the transaction")
        return _Answer(result if result.columns else ReturnedRows(notices=result.notices), positions)


def _text(value: bytes | None) -> str | None:
    return None if value is None else bytes(value).decode(errors="backslashreplace")
