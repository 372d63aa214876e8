"""Runs statements on top of a journal. The open transaction is only a cache, built by replay when it is needed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from takeback.sandbox.v1.workspace_pb2 import RunCheckResponse, RunToolResponse
from takeback.type.v1.statement_pb2 import REPLAY_AT_APPLY, REPLAY_NEVER, Statement
from takeback_sandbox.databases.contention import Contention
from takeback_sandbox.databases.data_flow import DataFlow
from takeback_sandbox.databases.digests import choose_digest
from takeback_sandbox.databases.engine import (
    DatabaseEngine,
    DatabaseLimits,
    DiskFullError,
    LockTimeoutError,
    RetryableError,
    StatementError,
    TransactionLostError,
)
from takeback_sandbox.databases.output import MAX_BYTES, brief, render
from takeback_sandbox.databases.recording import record
from takeback_sandbox.databases.refusals import needs_rehearsal, parse_or_refuse, refusal
from takeback_sandbox.databases.replay import ReplayedTransaction, ReplayError, retrying
from takeback_sandbox.databases.script import COMMIT, ScriptStatement, naming, parse_script
from takeback_sandbox.databases.sql_lexer import ParsedSql
from takeback_sandbox.databases.statement_log import StatementLog, encode
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_WATCH_SECONDS = 0.1
_T = TypeVar("_T")


@dataclass
class _Step:
    contention: Contention
    seconds_left: float
    allows_side_effects: bool
    start: int
    """The journal's length before it."""
    subject: str = "The statement"
    """The one that is running."""
    side_effects: set[str] = field(default_factory=set)
    output: bytearray = field(default_factory=bytearray)
    truncated: bool = False

    def add_output(self, text: bytes) -> None:
        if self.output and len(self.output) + len(text) > MAX_BYTES:
            self.truncated = True
        else:
            self.output += text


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

    def run(self, text: str, timeout: float, side_effects: bool) -> RunToolResponse:
        """Runs all of a step's statements, or keeps nothing of any."""
        with self._in_use() as contention:
            step = _Step(contention, timeout, side_effects, len(self._statement_log))
            is_script = False
            try:
                statements = parse_script(text, self._database.dialect)
                is_script = [statement.subject for statement in statements] != [step.subject]
                with self._statement_log.all_or_nothing() if is_script else nullcontext():
                    for statement in statements:
                        self._run_in_step(step, statement, is_script)
            except StatementError as failure:
                output = _explain(step.subject, failure)
                if is_script:
                    effects = ", ".join(sorted(step.side_effects))
                    but = f", but no rollback undoes {effects}" if effects else ""
                    output += f"Nothing of the step was kept{but}.\n".encode()
                return RunToolResponse(exit_code=1, output=output)
            finally:
                self.rewind(len(self._statement_log))
        warnings = "".join(f"{warning}\n" for warning in sorted(contention.warnings)).encode()
        return RunToolResponse(output=bytes(step.output) + warnings, output_truncated=step.truncated)

    def check(self, statement: str, timeout: float) -> RunCheckResponse:
        sql = parse_or_refuse(statement, self._database.dialect)

        def query(replayed: ReplayedTransaction) -> RunCheckResponse:
            capabilities = replayed.transaction.capabilities(sql)
            if effects := capabilities.side_effects:
                raise refusal(f"no rollback undoes {', '.join(effects)}", "Leave that out of a check")
            contention.starting(capabilities)
            with self._undone_unless_journalled(replayed):
                result = replayed.transaction.query(sql, timeout)
                contention.finished()
            return RunCheckResponse(rows=result.to_proto())

        with self._in_use() as contention:
            try:
                return self._attempt(contention, sql, timeout, query)
            except StatementError as failure:
                return RunCheckResponse(exit_code=1, output=_explain("The statement", failure))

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

    @contextmanager
    def _in_use(self) -> Iterator[Contention]:
        with self._lock:
            self.stop.clear()
            try:
                yield Contention(self._statement_log)
            finally:
                self._last_used = time.monotonic()
                if self._replayed:
                    self._replayed.transaction.watch(None)
                    if self._replayed.skipped or (self._database.uses_real_database and not self._statement_log):
                        self.close_transaction()

    def _run_in_step(self, step: _Step, statement: ScriptStatement, is_script: bool) -> None:
        step.subject = statement.subject
        if self.stop.is_set():
            raise StatementError("it was interrupted")
        if step.seconds_left <= 0 and is_script:
            raise StatementError("the step ran out of time")
        if statement.passed_over:
            output = f"{statement.passed_over}\n".encode()
        else:
            with naming(statement.subject):
                work = partial(self._run, step, statement.sql)
                output = self._attempt(step.contention, statement.sql, step.seconds_left, work)
        heading = f"-- {brief(statement.sql.text)}\n".encode() if is_script else b""
        step.add_output(heading + output)

    def _run(self, step: _Step, sql: ParsedSql, replayed: ReplayedTransaction) -> bytes:
        started = time.monotonic()
        # Nobody can roll back to the middle of a step.
        replayed.release_after(step.start)
        capabilities = replayed.transaction.capabilities(sql)
        if sql.text == COMMIT:
            capabilities = capabilities._replace(writes=False)
        effects = ", ".join(capabilities.side_effects)
        if effects and not step.allows_side_effects:
            raise needs_rehearsal(f"no rollback undoes {effects}", "Give the step `network: true` to allow that")
        step.contention.starting(capabilities)
        flow = DataFlow(sql, capabilities.code, capabilities.volatile)
        names = sql.names | {name.lower() for name in capabilities.names}
        digest_for = partial(choose_digest, flow, names, replayed.generated_values)
        with self._undone_unless_journalled(replayed) as savepoint:
            step.side_effects.update(capabilities.side_effects)
            try:
                seen = replayed.transaction.execute(sql, savepoint, step.seconds_left, bool(effects), digest_for)
            except RetryableError as failure:
                if effects:
                    raise TransactionLostError(str(failure)) from failure
                raise
            step.contention.finished()
            entry = Statement()
            advice: list[str] = []
            # One that matched no row is journalled too, since it is a conflict if it matches some by Apply.
            if seen.changed or capabilities.writes or effects:
                entry, advice = record(sql, flow, seen, replayed.generated_values, replayed.length + 1)
                if effects and not (seen.contained and capabilities.side_effects == ["setval"]):
                    entry.replay = REPLAY_AT_APPLY if seen.changed else REPLAY_NEVER
                    entry.side_effects.extend(capabilities.side_effects)
                    again = "Apply will run it again" if seen.changed else "It will not run again"
                    advice.append(f"No rollback undoes {effects}. {again}.")
                self._statement_log.rewrite(replayed.length, {replayed.length + 1: encode(entry)})
                replayed.length += 1
        step.seconds_left -= time.monotonic() - started
        step.truncated |= seen.result.truncated
        if sql.text == COMMIT:
            return (render(seen.result, entry, ()) if seen.changed else b"") + b"Only Apply commits.\n"
        return render(seen.result, entry, advice)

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

    def _attempt(
        self, contention: Contention, sql: ParsedSql, timeout: float, work: Callable[[ReplayedTransaction], _T]
    ) -> _T:
        def once() -> _T:
            replayed = self._caught_up(contention)
            deadline = time.monotonic() + timeout
            try:
                return work(replayed)
            except (TransactionLostError, DiskFullError):
                self.close_transaction()
                raise
            except StatementError as failure:
                if time.monotonic() < deadline and not isinstance(failure, LockTimeoutError):
                    contention.blame_skipped(failure)
                raise

        contention.turn_to(sql)
        return retrying(once, self.stop)

    def _caught_up(self, contention: Contention) -> ReplayedTransaction:
        spare = contention.spare()
        if self._replayed and self._replayed.skipped - spare:
            self.close_transaction()
        if self._replayed is None:
            self._replayed = ReplayedTransaction(self._database.begin(self.stop), self._database.dialect, self._limits)
            if self._database.uses_real_database:
                threading.Thread(target=self._watch, args=[self._replayed], name="database-watch", daemon=True).start()
        replayed = contention.replayed = self._replayed
        if self._statement_log:
            replayed.transaction.watch(contention)
        try:
            while replayed.length < len(self._statement_log):
                if replayed.length + 1 in spare:
                    replayed.skip()
                else:
                    replayed.replay(self._statement_log.statement(replayed.length + 1), applying=False)
        except ReplayError as conflict:
            self.close_transaction()
            contention.blame_skipped(conflict)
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


def _explain(subject: str, failure: StatementError) -> bytes:
    return f"{subject} failed: {brief(str(failure), 2000).rstrip('.')}.\n".encode()
