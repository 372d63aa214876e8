"""One transaction on the real database that stands in for many, of many connections."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from takeback.sandbox.v1.recording_pb2 import RecordedRequest, RecordedTransaction
from takeback_sandbox.databases.engine import DatabaseLimits
from takeback_sandbox.databases.postgres.connection import PostgresConnection, array, literal, milliseconds
from takeback_sandbox.databases.postgres.durability import commit_and_chain, flush_log_beside
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql, quote_name
from takeback_sandbox.rehearsal.recording.shapes import Role, Shape, as_text
from takeback_sandbox.rehearsal.replay.requests import send

_RESET = "RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL"
# A plan may choose its own lock timeout, but not to have none.
_GUARD = """
SELECT pg_catalog.set_config('lock_timeout', '{lock}', true) WHERE pg_catalog.current_setting('lock_timeout') = '0';
SET LOCAL idle_in_transaction_session_timeout = '600s';
SET LOCAL client_connection_check_interval = 100
"""
_OWN_SETTINGS = "SET LOCAL lock_timeout = {lock}; SET LOCAL statement_timeout = 0; SET LOCAL client_encoding = 'UTF8'"
_AT_FIRST_IMMEDIATE = """
SELECT pg_catalog.to_json(pg_catalog.string_agg(DISTINCT pg_catalog.format('%I.%I', nspname, conname), ', '))
FROM pg_catalog.pg_constraint JOIN pg_catalog.pg_namespace n ON n.oid = connamespace
WHERE condeferrable AND NOT condeferred AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')
"""
_CURSORS_OF_TRANSACTION = """
SELECT pg_catalog.to_json(ARRAY(SELECT name FROM pg_catalog.pg_cursors WHERE NOT is_holdable AND name <> ''))
"""
_STILL_THERE = """
SELECT pg_catalog.to_json(ARRAY(
  SELECT name FROM pg_catalog.unnest({names}::text[]) name WHERE pg_catalog.to_regclass(name) IS NOT NULL))
"""
_IDENTIFY = """
SELECT pg_catalog.to_json(pg_catalog.pg_current_xact_id()::text), CASE pg_catalog.current_setting('synchronous_commit')
  WHEN 'off' THEN pg_catalog.set_config('synchronous_commit', 'local', true) END
"""


class MergedTransaction:
    def __init__(self, location: str, limits: DatabaseLimits, stop: threading.Event) -> None:
        self.connection = PostgresConnection(location, stop)
        self.connection.timeout = limits.replay_seconds
        self._location = location
        self._stop = stop
        self._guard = _GUARD.format(lock=milliseconds(limits.lock_seconds))
        self._own_settings = _OWN_SETTINGS.format(lock=milliseconds(limits.lock_seconds))
        self._settings: Sequence[RecordedRequest] | None = None
        """Those that the connection has. None if it has others, or Takeback's own."""
        self._writer: tuple[int, int] | None = None
        """Whose temporary tables it has."""
        self._immediate: str | None = None
        """The constraints that can be deferred and at first are not. None if they have to be looked up."""
        self._has_set_constraints = False
        self._has_cursors = False
        self._dropped_at_commit: list[str] = []
        self._emptied_at_commit: list[str] = []
        self._only_reads = True

    def as_takeback(self) -> PostgresConnection:
        """Opens the transaction if need be, and gives the connection the settings of a new one."""
        start = _RESET if self.connection.in_transaction else "BEGIN ISOLATION LEVEL READ COMMITTED"
        self.connection.script(f"{start}; {self._own_settings}; {self._guard}")
        self._settings = None
        return self.connection

    def begin_original(self, recording: int, original: RecordedTransaction) -> None:
        if self._settings is None or self._settings != original.settings:
            self.as_takeback()
            for setting in original.settings:
                send(self.connection, setting)
            self.connection.script(self._guard)
            self._settings = original.settings
        self._only_reads = original.only_reads
        if not original.only_reads and self._writer != (recording, original.session):
            self.connection.script("DISCARD TEMP")
            self._writer = (recording, original.session)

    def note_statement(self, shape: Shape, request: RecordedRequest) -> None:
        """After it has run."""
        if shape.start[:2] == ("set", "constraints"):
            self._has_set_constraints = True
        elif shape.role is Role.SETTING:
            self.connection.script(self._guard)
        self._has_cursors |= shape.start[0] == "declare"
        if shape.is_about_rows and shape.role is not Role.SETTING:
            return
        self._settings = None
        self._immediate = None
        if "deferrable" in shape.names and not self._has_set_constraints:
            with self._in_utf8():
                self.connection.script(self._first_modes())
        if shape.start[0] == "create" and "table" in shape.start:
            self._note_table(shape, _as_temporary_table(request))

    def end_original(self) -> None:
        """Does what its commit did, short of committing."""
        with self._in_utf8():
            if commands := self._commands_of_commit():
                self.connection.script(";".join(commands))
        self._has_set_constraints = False
        self._has_cursors = False
        self._dropped_at_commit = []
        self._only_reads = True

    def commit_phase(self) -> None:
        commit_and_chain(self.connection)
        self.connection.script("ROLLBACK")
        self._settings = None

    def commit_proof(self) -> str:
        proof = self.as_takeback().value(_IDENTIFY)
        flush_log_beside(self._location, self._stop)
        return str(proof)

    def commit(self) -> None:
        commit_and_chain(self.connection)

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def _in_utf8(self) -> Iterator[None]:
        """For Takeback's own commands that have names in them, amid a client's statements."""
        encoding = self.connection.client_encoding
        if encoding != "UTF8":
            self.connection.script("SET LOCAL client_encoding = 'UTF8'")
        yield
        if encoding != "UTF8":
            self.connection.script(f"SET LOCAL client_encoding = {literal(encoding)}")

    def _note_table(self, shape: Shape, name: str) -> None:
        if " on commit delete rows" in shape.text:
            self._emptied_at_commit.append(name)
        elif "if" not in shape.names:
            self._emptied_at_commit = [each for each in self._emptied_at_commit if each != name]
        if " on commit drop" in shape.text:
            self._dropped_at_commit.append(name)

    def _commands_of_commit(self) -> list[str]:
        commands = []
        if self._has_cursors:
            commands += [f"CLOSE {quote_name(name)}" for name in self.connection.value(_CURSORS_OF_TRANSACTION)]
        if not self._only_reads or self._has_set_constraints:
            commands += ["SET CONSTRAINTS ALL IMMEDIATE", self._first_modes()]
        if self._emptied_at_commit:
            self._emptied_at_commit = self.connection.value(_STILL_THERE.format(names=array(self._emptied_at_commit)))
        if self._emptied_at_commit:
            commands.append(f"TRUNCATE {', '.join(self._emptied_at_commit)}")
        return commands + [f"DROP TABLE IF EXISTS {name} CASCADE" for name in self._dropped_at_commit]

    def _first_modes(self) -> str:
        """Commands that give each constraint the mode which it has in a new transaction."""
        if self._immediate is None:
            self._immediate = self.connection.value(_AT_FIRST_IMMEDIATE) or ""
        exceptions = f"; SET CONSTRAINTS {self._immediate} IMMEDIATE" if self._immediate else ""
        return f"SET CONSTRAINTS ALL DEFERRED{exceptions}"


def _as_temporary_table(request: RecordedRequest) -> str:
    """The name of the table that it makes."""
    sql = ParsedSql(as_text(request.sql), Dialect.POSTGRESQL)
    after_keyword = [token.bare for token in sql.tokens].index("table") + 1
    parts, _ = sql.dotted_name(sql.skip(after_keyword, "if", "not", "exists"))
    return f"pg_temp.{quote_name(parts[-1])}"
