"""Runs statements on top of a journal. The open transaction is only a cache, built by replay when it is needed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from takeback.sandbox.v1.workspace_pb2 import RunCheckResponse, RunToolResponse
from takeback.type.v1.statement_pb2 import REPLAY_AT_APPLY, REPLAY_NEVER, Statement
from takeback_sandbox.databases.engine import (
    DatabaseEngine,
    DatabaseLimits,
    DiskFullError,
    RetryableError,
    StatementError,
    TransactionLostError,
)
from takeback_sandbox.databases.output import brief, render
from takeback_sandbox.databases.recording import record
from takeback_sandbox.databases.refusals import parse_or_refuse, refusal
from takeback_sandbox.databases.replay import ReplayedTransaction, ReplayError, retrying
from takeback_sandbox.databases.sql_lexer import ParsedSql
from takeback_sandbox.databases.statement_log import StatementLog, encode
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_WATCH_SECONDS = 0.1
_T = TypeVar("_T")


class StatementRunner:
    def __init__(self, database: DatabaseEngine, statement_log: StatementLog, limits: DatabaseLimits) -> None:
        self.stop = threading.Event()
        """Set from any thread to end the running statement."""
        self._database = database
        self._statement_log = statement_log
        self._limits = limits
        self._lock = threading.RLock()  # Keeps the watcher off the transaction during a call.
        self._replayed: ReplayedTransaction | None = None
        self._last_used = 0.0

    def run(self, statement: str, timeout: float, side_effects: bool) -> RunToolResponse:
        sql = parse_or_refuse(statement, self._database.dialect)
        try:
            return self._attempt(lambda replayed: self._run(replayed, sql, timeout, side_effects))
        except StatementError as failure:
            return RunToolResponse(exit_code=1, output=_explain(failure))

    def check(self, statement: str, timeout: float) -> RunCheckResponse:
        sql = parse_or_refuse(statement, self._database.dialect)

        def query(replayed: ReplayedTransaction) -> RunCheckResponse:
            if effects := replayed.transaction.capabilities(sql).side_effects:
                raise refusal(f"no rollback undoes {', '.join(effects)}", "Leave that out of a check")
            with self._undone_unless_journalled(replayed):
                return RunCheckResponse(rows=replayed.transaction.query(sql, timeout).to_proto())

        try:
            return self._attempt(query)
        except StatementError as failure:
            return RunCheckResponse(exit_code=1, output=_explain(failure))

    def rewind(self, length: int) -> None:
        """Makes the transaction hold no more than the first `length` statements. It replays nothing."""
        with self._lock:
            replayed = self._replayed
            if replayed is None or replayed.length <= length:
                return
            if length == 0 or not replayed.can_rewind(length):
                self.close_transaction()
                return
            try:
                replayed.rewind(length)
            except (StatementError, DiskFullError):
                self.close_transaction()

    def close_transaction(self) -> None:
        with self._lock:
            if self._replayed is not None:
                self._replayed.transaction.close()
                self._replayed = None

    def _run(
        self, replayed: ReplayedTransaction, sql: ParsedSql, timeout: float, side_effects: bool
    ) -> RunToolResponse:
        capabilities = replayed.transaction.capabilities(sql)
        effects = ", ".join(capabilities.side_effects)
        if effects and not side_effects:
            raise refusal(f"no rollback undoes {effects}", "Give the step `network: true` to allow that")
        with self._undone_unless_journalled(replayed) as savepoint:
            try:
                seen = replayed.transaction.execute(sql, savepoint, timeout, once=bool(effects))
            except RetryableError as failure:
                if effects:
                    raise TransactionLostError(str(failure)) from failure
                raise
            # One that matched no row is journalled too, since it is a conflict if it matches some by Apply.
            if not (seen.changed or capabilities.writes or effects):
                return RunToolResponse(
                    output=render(seen.result, Statement(), ()), output_truncated=seen.result.truncated
                )
            entry, advice = record(sql, seen, replayed.generated_values, replayed.length + 1)
            if effects and not (seen.contained and capabilities.side_effects == ["setval"]):
                entry.replay = REPLAY_AT_APPLY if seen.changed else REPLAY_NEVER
                entry.side_effects.extend(capabilities.side_effects)
                again = "Apply will run it again" if seen.changed else "It will not run again"
                advice.append(f"No rollback undoes {effects}. {again}.")
            self._statement_log.rewrite(replayed.length, {replayed.length + 1: encode(entry)})
            replayed.length += 1
        return RunToolResponse(output=render(seen.result, entry, advice), output_truncated=seen.result.truncated)

    @contextmanager
    def _undone_unless_journalled(self, replayed: ReplayedTransaction) -> Iterator[str]:
        length = replayed.length
        savepoint = replayed.savepoint()
        try:
            yield savepoint
        finally:
            if replayed.length == length:
                try:
                    replayed.rewind(length)
                except (StatementError, DiskFullError):
                    self.close_transaction()

    def _attempt(self, work: Callable[[ReplayedTransaction], _T]) -> _T:
        def once() -> _T:
            try:
                return work(self._caught_up())
            except (TransactionLostError, DiskFullError):
                self.close_transaction()
                raise

        with self._lock:
            self.stop.clear()
            try:
                return retrying(once, self.stop)
            finally:
                self._last_used = time.monotonic()
                if self._database.uses_real_database and not self._statement_log:
                    self.close_transaction()

    def _caught_up(self) -> ReplayedTransaction:
        if self._replayed is None:
            self._replayed = ReplayedTransaction(self._database.begin(self.stop), self._database.dialect, self._limits)
            if self._database.uses_real_database:
                threading.Thread(target=self._watch, args=[self._replayed], name="database-watch", daemon=True).start()
        replayed = self._replayed
        try:
            while replayed.length < len(self._statement_log):
                replayed.replay(self._statement_log.statement(replayed.length + 1), applying=False)
        except ReplayError as conflict:
            self.close_transaction()
            self._database.refresh()  # So that fixing the real database fixes this too.
            raise FailedPreconditionError(
                Reason.REPLAY_CONFLICT,
                f"The plan's transaction cannot be rebuilt: {conflict}. Roll back to before that statement, or "
                "correct it.",
                position=str(conflict.position),
            ) from conflict
        except BaseException:
            self.close_transaction()
            raise
        return replayed

    def _watch(self, replayed: ReplayedTransaction) -> None:
        """Ends the transaction when it is idle, or in another connection's way."""
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                if self._replayed is not replayed:
                    return
                try:
                    idle = time.monotonic() - self._last_used > self._limits.idle_seconds
                    if idle or replayed.transaction.blocks_others():
                        self.close_transaction()
                except StatementError:
                    self.close_transaction()


def _explain(failure: StatementError) -> bytes:
    return f"The statement failed: {brief(str(failure), 2000).rstrip('.')}.\n".encode()
