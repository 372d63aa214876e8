"""The database's half of Apply: replay on the real database, up to the moment before COMMIT."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial

from takeback.type.v1.statement_pb2 import REPLAY_AT_APPLY, Statement
from takeback_sandbox.databases.engine import Committable, DatabaseEngine, DatabaseLimits, StatementError
from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.replay import ReplayedTransaction, ReplayError, retrying
from takeback_sandbox.databases.statement_log import name_at
from takeback_sandbox.entries import Conflict, ConflictError
from takeback_shared.errors import UnavailableError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason


class ReadyCommit:
    def __init__(self, transaction: Committable) -> None:
        self._transaction = transaction
        self.commit_proof = transaction.commit_proof()

    def commit(self) -> None:
        fault_point("sandbox.database.committing")
        try:
            self._transaction.commit()
            fault_point("sandbox.database.committed")
        except StatementError as failure:
            raise UnavailableError(
                Reason.COMMIT_IN_DOUBT,
                f"The database did not confirm the commit: {brief(str(failure), 400)}. Apply again.",
            ) from failure
        finally:
            self._transaction.close()

    def abort(self) -> None:
        self._transaction.close()


def prepare(
    database: DatabaseEngine, entries: Sequence[Statement], limits: DatabaseLimits, stop: threading.Event
) -> ReadyCommit:
    """Raises `ConflictError` unless the statements do to the real database just what they did in the sandbox."""
    replay = partial(_replay, database, entries, limits, stop)
    try:
        if any(entry.replay == REPLAY_AT_APPLY for entry in entries):
            return replay()  # Its side effect must not happen twice.
        return retrying(replay, stop)
    except ReplayError as failure:
        raise ConflictError([Conflict(name_at(failure.position), failure.problem)]) from failure
    except StatementError as failure:
        raise ConflictError([Conflict(b"", f"cannot be committed: {brief(str(failure), 400)}")]) from failure


def _replay(
    database: DatabaseEngine, entries: Sequence[Statement], limits: DatabaseLimits, stop: threading.Event
) -> ReadyCommit:
    transaction = database.begin_apply(stop, sorted({table for entry in entries for table in entry.locked_tables}))
    try:
        replayed = ReplayedTransaction(transaction, database.dialect, limits)
        for entry in entries:
            replayed.replay(entry, applying=True)
        if transaction.check_deferred(replayed.savepoint()).changed:
            raise StatementError(
                "a deferred trigger changes rows that were not reviewed. Add the step `SET CONSTRAINTS ALL IMMEDIATE`"
            )
        return ReadyCommit(transaction)
    except BaseException:
        transaction.close()
        raise
