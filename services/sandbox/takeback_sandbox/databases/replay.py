"""An open transaction that holds the first statements of a journal, with savepoints between the last few."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable
from typing import TypeVar

from takeback.type.v1.statement_pb2 import REPLAY_AT_APPLY, REPLAY_NEVER, Statement
from takeback_sandbox.databases.comparison import difference
from takeback_sandbox.databases.digests import as_recorded
from takeback_sandbox.databases.engine import (
    DatabaseLimits,
    LockTimeoutError,
    RetryableError,
    StatementError,
    Transaction,
    TransactionLostError,
)
from takeback_sandbox.databases.generated_values import GeneratedValues
from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.script import parse_entry
from takeback_sandbox.databases.sql_lexer import Dialect

_PAUSES = (0, 0.2, 0.5, 1, 2, 4)
_T = TypeVar("_T")


def retrying(work: Callable[[], _T], stop: threading.Event) -> _T:
    """Tries again, in a new transaction, after a lost connection, a deadlock or a concurrent update.

    The pauses are random so that, of two plans that deadlocked, one gets to finish.
    """
    for pause in _PAUSES:
        try:
            return work()
        except RetryableError:
            if stop.wait(random.uniform(pause / 2, pause)):
                raise
    return work()


class ReplayError(Exception):
    def __init__(self, position: int, entry: Statement, problem: str) -> None:
        super().__init__(f"statement {position} (`{brief(entry.sql)}`) {problem}")
        self.position = position
        self.problem = f"(`{brief(entry.sql)}`) {problem}"


class ReplayedTransaction:
    def __init__(self, transaction: Transaction, dialect: Dialect, limits: DatabaseLimits) -> None:
        self.transaction = transaction
        self.generated_values = GeneratedValues()
        self.length = 0
        """How many of the journal's statements it holds."""
        self.skipped: set[int] = set()
        """The positions of those among them that it has left out, so as not to take their locks."""
        self._dialect = dialect
        self._limits = limits
        self._savepoints: list[int] = []

    def savepoint(self) -> str:
        """Names a savepoint at the present length."""
        if self._savepoints[-1:] != [self.length]:
            if len(self._savepoints) >= self._limits.savepoints:
                # Releasing the oldest releases them all. Going back further than this then takes a replay.
                self.transaction.control(f"RELEASE SAVEPOINT {_name(self._savepoints[0])}")
                self._savepoints.clear()
            self.transaction.control(f"SAVEPOINT {_name(self.length)}")
            self._savepoints.append(self.length)
        return _name(self.length)

    def release_after(self, length: int) -> None:
        """Gives up the savepoints beyond a length, and keeps what was done since."""
        if later := [at for at in self._savepoints if at > length]:
            self.transaction.control(f"RELEASE SAVEPOINT {_name(later[0])}")
            del self._savepoints[-len(later) :]

    def skip(self) -> None:
        self.length += 1
        self.skipped.add(self.length)

    def can_rewind(self, length: int) -> bool:
        return length in self._savepoints

    def rewind(self, length: int) -> None:
        self.transaction.control(f"ROLLBACK TO SAVEPOINT {_name(length)}")
        del self._savepoints[self._savepoints.index(length) + 1 :]
        self.generated_values.keep(length)
        self.length = length

    def replay(self, entry: Statement, applying: bool) -> None:
        """Runs the journal's next statement. After an error it is of no further use."""
        position = self.length + 1
        savepoint = self.savepoint()
        once = entry.replay == REPLAY_AT_APPLY
        if once and not applying:
            raise ReplayError(position, entry, "would repeat its effect outside the transaction, as only Apply may")
        if entry.replay != REPLAY_NEVER:
            sql = parse_entry(entry.sql, self._dialect)
            try:
                seen = self.transaction.execute(sql, savepoint, self._limits.replay_seconds, once, as_recorded(entry))
            except (LockTimeoutError, TransactionLostError):
                raise  # These say nothing against the statement.
            except StatementError as failure:
                raise ReplayError(position, entry, f"now fails: {brief(str(failure), 400)}") from failure
            if problem := difference(sql, entry, seen, self.generated_values, position):
                raise ReplayError(position, entry, problem)
        self.length = position


def _name(length: int) -> str:
    return f"takeback_{length}"
