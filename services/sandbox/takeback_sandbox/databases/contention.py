"""Keeps a step from holding up other connections with the locks of earlier statements that it does not need.

Once somebody waits, the transaction is rebuilt without those statements. They are told apart by the names of their
tables, and the choice is checked against the locks that the new statement really takes.
"""

from __future__ import annotations

import re
import time
from typing import NamedTuple

from takeback.type.v1.statement_pb2 import REPLAY_UNSPECIFIED, Statement
from takeback_sandbox.databases.engine import RetryableError, StatementCapabilities, Waiting
from takeback_sandbox.databases.replay import ReplayedTransaction
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql
from takeback_sandbox.databases.statement_log import StatementLog

_QUERY_SECONDS = 1.0
"""How long a query may keep others waiting for a lock that it does need."""
_RELATION = "table|view|materialized view|index|sequence"
_OF_A_RELATION = re.compile(rf"\w+ ({_RELATION}|column|default|constraint|trigger|policy|rule|definition) ")
_NAMES_A_RELATION = re.compile(rf"\w+ (?:{_RELATION}) [^.]*\.(\S+)(?: to [^.]*\.(\S+))?")
_CONCERNS_ALL_TABLES = re.compile(r"information_schema|constraints|pg_get_.*")


class _Footprint(NamedTuple):
    """What one journalled statement has to do with."""

    words: frozenset[str]
    made: frozenset[str]
    """The relations that it made or renamed, which other connections do not know."""
    is_local: bool
    """Whether only those who use its relations can tell that it ran."""


class _Division(NamedTuple):
    needed: set[str]
    """The relations that the new statement may depend on."""
    spare: dict[int, frozenset[str]]
    """The positions of the statements that it can do without, each with its relations."""


class Contention:
    """Lasts for one step or check."""

    def __init__(self, statement_log: StatementLog) -> None:
        self.warnings: set[str] = set()
        self.replayed: ReplayedTransaction | None = None
        self._statement_log = statement_log
        self._footprints: list[_Footprint] = []
        self._relations: frozenset[str] = frozenset()
        self._has_let_go = False
        self._names: set[str] = set()
        self._needs_all = False
        self._query_started: float | None = None

    def turn_to(self, sql: ParsedSql) -> None:
        """Makes this the new statement."""
        self._names = {*sql.names, *(word for text in sql.literals for word in _words(text))}
        self._needs_all = False

    def spare(self) -> set[int]:
        """The positions of the statements to leave out of the transaction that is about to catch up."""
        self._query_started = None
        return set(self._divide().spare) if self._has_let_go else set()

    def starting(self, capabilities: StatementCapabilities) -> None:
        """Raises `RetryableError` if the new statement reaches something that was left out."""
        self._names.update(name.lower() for name in capabilities.names)
        # What no rollback undoes must run just once.
        self._needs_all |= bool(capabilities.side_effects)
        self._require_nothing_skipped()
        if not capabilities.writes and not capabilities.side_effects:
            self._query_started = time.monotonic()

    def finished(self) -> None:
        """The same, by the locks that it has taken."""
        self._query_started = None
        if self.replayed and self.replayed.skipped:
            self._names |= self.replayed.transaction.used_relations()
            self._require_nothing_skipped()

    def blame_skipped(self, failure: Exception) -> None:
        """Raises `RetryableError` if a failure may be due to a statement that was left out."""
        if self.replayed and self.replayed.skipped:
            self._needs_all = True
            raise RetryableError(str(failure)) from failure

    def should_let_go(self, waiting: Waiting) -> bool:
        assert self.replayed
        self._relations = waiting.relations
        needed, spare = self._divide()
        is_replaying = self.replayed.length < len(self._statement_log)
        if spare.keys() - self.replayed.skipped and (is_replaying or any(map(needed.isdisjoint, waiting.wanted))):
            self._has_let_go = True
            return True
        if self._query_started is not None:
            return time.monotonic() - self._query_started > _QUERY_SECONDS
        self.warnings.add(
            "Warning: another connection had to wait for a lock that this step needs. The strategy `rehearsal` takes "
            "none before Apply."
        )
        return False

    def cannot_watch(self, cause: str) -> None:
        self.warnings.add(f"Warning: Takeback could not see whether others waited for the plan's locks: {cause}")

    def _require_nothing_skipped(self) -> None:
        if self.replayed and self.replayed.skipped and self.replayed.skipped - self._divide().spare.keys():
            raise RetryableError("it needs an earlier statement whose locks other connections are waiting for")

    def _divide(self) -> _Division:
        while len(self._footprints) < len(self._statement_log):
            self._footprints.append(_footprint(self._statement_log.statement(len(self._footprints) + 1)))
        relations = self._relations.union(*(footprint.made for footprint in self._footprints))
        needed = self._names & relations
        reads_catalog = any(name.startswith("pg_") for name in needed)
        needs_all = self._needs_all or reads_catalog or any(map(_CONCERNS_ALL_TABLES.fullmatch, self._names))
        spare = {}
        for position, footprint in enumerate(self._footprints, start=1):
            if footprint.is_local and footprint.words & relations and not needs_all:
                spare[position] = footprint.words & relations
            else:
                needed |= footprint.words & relations
        while linked := [position for position, own in spare.items() if own & needed]:
            for position in linked:
                needed |= spare.pop(position)
        return _Division(needed, spare)


def _words(text: str) -> list[str]:
    return re.findall(r"[\w$]+", text.lower())


def _footprint(entry: Statement) -> _Footprint:
    sql = ParsedSql(entry.sql, Dialect.POSTGRESQL)
    tables = {table.table.partition(".")[2].lower() for table in entry.tables}
    code = sql.literals if sql.at(0) == "do" else ()
    lines = [*entry.schema_changes, *entry.locked_tables, *code]
    matches = filter(None, (_NAMES_A_RELATION.match(line.lower()) for line in entry.schema_changes))
    is_local = (
        entry.replay == REPLAY_UNSPECIFIED
        and (not entry.notes or sql.at(0) == "comment")
        and sql.at(1) not in ("domain", "type")
        and all(map(_OF_A_RELATION.match, entry.schema_changes))
    )
    return _Footprint(
        words=sql.names.union(tables, *map(_words, lines)),
        made=frozenset(tables).union(*(filter(None, match.groups()) for match in matches)),
        is_local=is_local,
    )
