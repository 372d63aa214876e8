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
    Database,
    DiskFullError,
    Limits,
    RetryableError,
    StatementError,
    TransactionLostError,
)
from takeback_sandbox.databases.journal import Journal, encode
from takeback_sandbox.databases.output import brief, render
from takeback_sandbox.databases.recording import record
from takeback_sandbox.databases.screening import refusal, screen
from takeback_sandbox.databases.session import ReplayError, Session, retrying
from takeback_sandbox.databases.tokens import Sql
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_WATCH_SECONDS = 0.1
_T = TypeVar("_T")


class Runner:
    def __init__(self, database: Database, journal: Journal, limits: Limits) -> None:
        self.stop = threading.Event()
        """Set from any thread to end the running statement."""
        self._database, self._journal, self._limits = database, journal, limits
        self._lock = threading.RLock()  # Keeps the watcher off the session during a call.
        self._session: Session | None = None
        self._last_used = 0.0

    def run(self, statement: str, timeout: float, side_effects: bool) -> RunToolResponse:
        sql = screen(statement, self._database.dialect)
        try:
            return self._attempt(lambda session: self._run(session, sql, timeout, side_effects))
        except StatementError as failure:
            return RunToolResponse(exit_code=1, output=_explain(failure))

    def check(self, statement: str, timeout: float) -> RunCheckResponse:
        sql = screen(statement, self._database.dialect)

        def query(session: Session) -> RunCheckResponse:
            if effects := session.transaction.reach(sql).side_effects:
                raise refusal(f"no rollback undoes {', '.join(effects)}", "Leave that out of a check")
            with self._undone_unless_journalled(session):
                return RunCheckResponse(rows=session.transaction.query(sql, timeout).to_proto())

        try:
            return self._attempt(query)
        except StatementError as failure:
            return RunCheckResponse(exit_code=1, output=_explain(failure))

    def rewind(self, length: int) -> None:
        """Makes the transaction hold no more than the first `length` statements. It replays nothing."""
        with self._lock:
            session = self._session
            if session is None or session.length <= length:
                return
            if length == 0 or not session.can_rewind(length):
                self.let_go()
                return
            try:
                session.rewind(length)
            except (StatementError, DiskFullError):
                self.let_go()

    def let_go(self) -> None:
        with self._lock:
            if self._session is not None:
                self._session.transaction.close()
                self._session = None

    def _run(self, session: Session, sql: Sql, timeout: float, side_effects: bool) -> RunToolResponse:
        reach = session.transaction.reach(sql)
        effects = ", ".join(reach.side_effects)
        if effects and not side_effects:
            raise refusal(f"no rollback undoes {effects}", "Give the step `network: true` to allow that")
        with self._undone_unless_journalled(session) as savepoint:
            try:
                seen = session.transaction.execute(sql, savepoint, timeout, once=bool(effects))
            except RetryableError as failure:
                if effects:
                    raise TransactionLostError(str(failure)) from failure
                raise
            # One that matched no row is journalled too, since it is a conflict if it matches some by Apply.
            if not (seen.changed or reach.writes or effects):
                return RunToolResponse(
                    output=render(seen.result, Statement(), ()), output_truncated=seen.result.truncated
                )
            entry, advice = record(sql, seen, session.ledger, session.length + 1)
            if effects and not (seen.contained and reach.side_effects == ["setval"]):
                entry.replay = REPLAY_AT_APPLY if seen.changed else REPLAY_NEVER
                entry.side_effects.extend(reach.side_effects)
                again = "Apply will run it again" if seen.changed else "It will not run again"
                advice.append(f"No rollback undoes {effects}. {again}.")
            self._journal.rewrite(session.length, {session.length + 1: encode(entry)})
            session.length += 1
        return RunToolResponse(output=render(seen.result, entry, advice), output_truncated=seen.result.truncated)

    @contextmanager
    def _undone_unless_journalled(self, session: Session) -> Iterator[str]:
        length, savepoint = session.length, session.savepoint()
        try:
            yield savepoint
        finally:
            if session.length == length:
                try:
                    session.rewind(length)
                except (StatementError, DiskFullError):
                    self.let_go()

    def _attempt(self, work: Callable[[Session], _T]) -> _T:
        def once() -> _T:
            try:
                return work(self._caught_up())
            except (TransactionLostError, DiskFullError):
                self.let_go()
                raise

        with self._lock:
            self.stop.clear()
            try:
                return retrying(once, self.stop)
            finally:
                self._last_used = time.monotonic()
                if self._database.in_place and not self._journal:
                    self.let_go()

    def _caught_up(self) -> Session:
        if self._session is None:
            self._session = Session(self._database.begin(self.stop), self._database.dialect, self._limits)
            if self._database.in_place:
                threading.Thread(target=self._watch, args=[self._session], name="database-watch", daemon=True).start()
        session = self._session
        try:
            while session.length < len(self._journal):
                session.replay(self._journal.statement(session.length + 1), applying=False)
        except ReplayError as conflict:
            self.let_go()
            self._database.refresh()  # So that mending the real database mends this too.
            raise FailedPreconditionError(
                Reason.REPLAY_CONFLICT,
                f"The plan's transaction cannot be rebuilt: {conflict}. Roll back to before that statement, or "
                "correct it.",
                position=str(conflict.position),
            ) from conflict
        except BaseException:
            self.let_go()
            raise
        return session

    def _watch(self, session: Session) -> None:
        """Ends the session's transaction when it is idle, or in another connection's way."""
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                if self._session is not session:
                    return
                try:
                    idle = time.monotonic() - self._last_used > self._limits.idle_seconds
                    if idle or session.transaction.blocks_others():
                        self.let_go()
                except StatementError:
                    self.let_go()


def _explain(failure: StatementError) -> bytes:
    return f"The statement failed: {brief(str(failure), 2000).rstrip('.')}.\n".encode()
