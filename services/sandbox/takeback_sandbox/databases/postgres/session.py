"""What a plan has set for its transaction, where the server cannot be asked or cannot end it without a commit."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from takeback_sandbox.databases.engine import DatabaseLimits
from takeback_sandbox.databases.postgres.connection import PostgresConnection, ServerError, literal, milliseconds
from takeback_sandbox.databases.refusals import TIMEOUTS, Setting, setting_of
from takeback_sandbox.databases.sql_lexer import ParsedSql, quote_name

_ALL = ""
_DEFERRABLE = """
SELECT pg_catalog.json_agg(found ORDER BY quoted) FROM (
  SELECT DISTINCT pg_catalog.format('%I.%I', s.nspname, k.conname) AS quoted, k.conname AS name,
         k.condeferred AS initially_deferred, c.relname AS table
  FROM pg_catalog.pg_trigger g JOIN pg_catalog.pg_constraint k ON k.oid = g.tgconstraint
  JOIN pg_catalog.pg_namespace s ON s.oid = k.connamespace JOIN pg_catalog.pg_class c ON c.oid = g.tgrelid
  WHERE g.tgdeferrable AND pg_catalog.has_schema_privilege(s.oid, 'USAGE')
  AND NOT pg_catalog.pg_is_other_temp_schema(s.oid) AND ({everywhere} OR g.tgrelid IN (
    SELECT relation FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid()))) found
"""
_LOCK_TIMEOUT = "SELECT pg_catalog.to_json(setting::int) FROM pg_catalog.pg_settings WHERE name = 'lock_timeout'"


class Deferrable(NamedTuple):
    """A deferrable constraint, with a table whose changes make it check."""

    quoted: str
    name: str
    initially_deferred: bool
    table: str

    def is_about(self, message: str) -> bool:
        """Whether an error names the table. The quotation marks are those of the server's language."""
        return bool(re.search(rf'["«»„]\s?{re.escape(self.table)}\s?["«»“]', message))


def set_constraints(constraints: Iterable[Deferrable], mode: str) -> str:
    return f"SET CONSTRAINTS {', '.join(sorted({constraint.quoted for constraint in constraints}))} {mode}"


@dataclass
class _State:
    timeouts: dict[str, int] = field(default_factory=dict)
    """In milliseconds, as the plan asked for them. Zero is no limit."""
    masked: dict[str, str | None] = field(default_factory=dict)
    """The values that SET LOCAL has hidden."""
    deferred: dict[str, bool] = field(default_factory=dict)
    """What SET CONSTRAINTS has said of a name, or of `_ALL`."""
    modes_were_reset: bool = False
    dropped_on_commit: list[str] = field(default_factory=list)


class Session:
    def __init__(self, connection: PostgresConnection, limits: DatabaseLimits) -> None:
        self._connection = connection
        self._limits = limits
        self._state = _State()
        self._saved: dict[str, _State] = {}

    def save(self, savepoint: str) -> None:
        self._saved[savepoint] = copy.deepcopy(self._state)

    def restore(self, savepoint: str) -> None:
        self._state = copy.deepcopy(self._saved[savepoint])

    def statement_seconds(self, timeout: float) -> float:
        return min(timeout, self._state.timeouts.get("statement_timeout", 0) / 1000 or timeout)

    def before(self, sql: ParsedSql) -> None:
        setting = setting_of(sql)
        masked = self._state.masked
        if setting is None:
            return
        if not setting.is_local:
            masked.pop(setting.name, None)
        elif setting.name in TIMEOUTS:
            masked.setdefault(setting.name, str(self._state.timeouts.get(setting.name, 0)))
        else:
            query = f"SELECT pg_catalog.to_json(pg_catalog.current_setting({literal(setting.name)}, true))"
            masked.setdefault(setting.name, self._connection.value(query))

    def after(self, sql: ParsedSql) -> None:
        state = self._state
        words = [token.bare for token in sql.tokens] if sql.at(0) in ("set", "create") else []
        if sql.starts_with("set", "constraints"):
            if words[2] == "all":
                state.deferred = {_ALL: words[-1] == "deferred"}
                return
            for token, later in zip(sql.tokens[2:-1], words[3:], strict=True):
                if token.bare not in (",", ".") and later != ".":
                    state.deferred[token.text] = words[-1] == "deferred"
        elif ("on", "commit", "drop") in zip(words, words[1:], words[2:], strict=False):
            parts, _ = sql.dotted_name(sql.skip(words.index("table") + 1, "if", "not", "exists"))
            state.dropped_on_commit.append(parts[-1])
        # The server goes on applying an earlier SET CONSTRAINTS ALL to new constraints.
        if state.modes_were_reset and "deferred" in sql.names:
            self.defer_again(self.deferrable())

    def set_timeout(self, sql: ParsedSql, setting: Setting) -> str:
        """Stands in for the statement, so that Takeback's own limits still hold. Returns a note on what it did."""
        asked = 0
        if sql.at(0) == "set":
            # Both timeouts take the same values, and this one cannot end the query that reads it.
            value = sql.text[sql.tokens[setting.value_at - 1].end : sql.tokens[-1].end]
            try:
                list(self._connection.stream(f"SET LOCAL lock_timeout {value}", self._connection.timeout))
            except ServerError as failure:
                raise ServerError(str(failure).replace("lock_timeout", setting.name), failure.code) from failure
            asked = self._connection.value(_LOCK_TIMEOUT)
        self._use_timeout(setting.name, asked)
        if not asked:
            return f"left {setting.name} at Takeback's own limit"
        return f"set {setting.name} to {asked:,} ms, unless Takeback's own limit is shorter"

    def deferrable(self, everywhere: bool = False) -> list[Deferrable]:
        """By default, those of the tables that the transaction has used."""
        return [Deferrable(**row) for row in self._connection.value(_DEFERRABLE.format(everywhere=everywhere)) or ()]

    def defer_again(self, constraints: Iterable[Deferrable]) -> None:
        """Defers those that should be, by their declaration and by what the plan has said."""
        said = self._state.deferred
        if deferred := [each for each in constraints if said.get(each.name, said.get(_ALL, each.initially_deferred))]:
            self._connection.script(set_constraints(deferred, "DEFERRED"))

    def end_transaction(self) -> list[str]:
        """Ends what a commit would, once no check is pending. Returns a note on each."""
        state = self._state
        notes = []
        for table in state.dropped_on_commit:
            self._connection.script(f"DROP TABLE IF EXISTS pg_temp.{quote_name(table)} CASCADE")
            notes.append(f"dropped the temporary table {table}")
        for name, value in reversed(state.masked.items()):
            if name in TIMEOUTS:
                self._use_timeout(name, int(value or 0))
            else:
                text = "NULL" if value is None else literal(value)
                self._connection.script(f"SELECT pg_catalog.set_config({literal(name)}, {text}, true)")
            notes.append(f"ended SET LOCAL {name}")
        self._state = _State(state.timeouts, modes_were_reset=state.modes_were_reset or bool(state.deferred))
        if state.deferred:
            self._connection.script("SET CONSTRAINTS ALL IMMEDIATE")
            self.defer_again(self.deferrable(everywhere=True))
            notes.append("ended SET CONSTRAINTS")
        return notes

    def _use_timeout(self, name: str, asked: int) -> None:
        self._state.timeouts[name] = asked
        longest = milliseconds(self._limits.lock_seconds)
        waits = min(self._state.timeouts.get("lock_timeout") or longest, longest)
        self._connection.script(f"SET LOCAL lock_timeout = {waits}")
