"""Has the server flush its log, so that a transaction's id can prove after a crash whether it committed.

A server that crashes gives out again the ids that its log lacks.
"""

from __future__ import annotations

import threading
import time
from contextlib import closing

from takeback_sandbox.databases.engine import RetryableError, StatementError, TransactionLostError
from takeback_sandbox.databases.postgres.connection import PostgresConnection, ServerError
from takeback_sandbox.errors import unreachable

_FLUSH_SECONDS = 30
_POSITIONS = "SELECT pg_current_wal_insert_lsn(), pg_current_wal_flush_lsn()"
# Any role may make a large object by default. The commit of a write waits for the flush of all that came before.
_WRITE_NOTHING_LASTING = """
SELECT lo_unlink(lo_create(0)),
  CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END
"""


def flush_unavailable_reason(connection: PostgresConnection) -> str:
    """Why `flush_log_beside` would fail, with the remedy. Empty if it would not. It commits nothing."""
    if _tells_positions(connection):
        return ""
    try:
        connection.script(f"BEGIN; {_WRITE_NOTHING_LASTING}; ROLLBACK")
    except ServerError:
        return (
            "Apply could not prove a commit after a crash, since the role may call neither pg_current_wal_insert_lsn "
            "and pg_current_wal_flush_lsn, nor lo_create and lo_unlink. Grant it EXECUTE on one of the pairs"
        )
    return ""


def flush_log_beside(location: str, stop: threading.Event) -> None:
    """Returns once all that other connections have done so far is on disk."""
    with closing(PostgresConnection(location, stop)) as helper:
        try:
            helper.script("SELECT 1")
        except TransactionLostError as failure:
            cause = f"Apply needs a second connection, and {failure}. Give a pooler a pool of two or more"
            raise unreachable(helper.label, cause) from failure
        _flush_log(helper)


def commit_and_chain(connection: PostgresConnection) -> None:
    """The chained transaction stays open until the connection is closed.

    A pooler then discards the server's session, with whatever the plan left in it, instead of handing it on.
    """
    # COMMIT of a transaction that has failed reports no error, only another tag.
    if not connection.in_transaction or connection.script("COMMIT AND CHAIN") != b"COMMIT":
        raise StatementError("the transaction had already ended")


def _flush_log(connection: PostgresConnection) -> None:
    if not _tells_positions(connection):
        connection.script(_WRITE_NOTHING_LASTING)
        return
    # A commit of nothing does not wait, but has the server flush all that came before.
    end = connection.value("SELECT to_json(pg_current_wal_insert_lsn()), pg_current_xact_id()")
    deadline = time.monotonic() + _FLUSH_SECONDS
    while not connection.value(f"SELECT to_json(pg_current_wal_flush_lsn() >= '{end}')"):
        if time.monotonic() > deadline:
            raise RetryableError("the server is not writing its log")
        time.sleep(0.01)


def _tells_positions(connection: PostgresConnection) -> bool:
    """Some hosted servers deny these functions, or do not implement them."""
    try:
        connection.script(_POSITIONS)
    except ServerError:
        return False
    return True
