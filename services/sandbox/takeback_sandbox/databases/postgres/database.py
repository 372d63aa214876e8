"""A PostgreSQL database as a resource."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from takeback_sandbox.databases.engine import DatabaseLimits, StatementError, Transaction
from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.postgres.connection import PostgresConnection, ServerError
from takeback_sandbox.databases.postgres.durability import flush_unavailable_reason
from takeback_sandbox.databases.postgres.transaction import PostgresTransaction
from takeback_sandbox.databases.sql_lexer import Dialect
from takeback_sandbox.errors import unreachable
from takeback_shared.errors import UnavailableError
from takeback_shared.reasons import Reason
from takeback_shared.system.versions import POSTGRESQL_RESOURCE

_SETTLE_SECONDS = 10
_ID_IN_THE_FUTURE = "22023"
_UNAVAILABLE_REASON = """
SELECT to_json(CASE
  WHEN current_setting('transaction_read_only')::bool THEN 'it is read-only'
  WHEN NOT current_setting('track_counts')::bool THEN 'track_counts is off, so changes would go unnoticed'
END), query_to_xml('SELECT 1 AS one', true, true, '')
"""


class PostgresDatabase:
    dialect = Dialect.POSTGRESQL
    uses_real_database = True

    def __init__(self, location: str, folder: Path, commit_proofs: Path, limits: DatabaseLimits) -> None:
        self._location = location
        self._limits = limits
        # Reopening needs no server: a rollback works while the database is down.
        if not any(folder.iterdir()):
            self.check(location)

    @staticmethod
    def check(location: str) -> None:
        with closing(PostgresConnection(location, threading.Event())) as connection:
            try:
                if not POSTGRESQL_RESOURCE.is_met_by(str(connection.version)):
                    problem = f"it is older than version {POSTGRESQL_RESOURCE.oldest}"
                else:
                    problem = connection.value(_UNAVAILABLE_REASON) or flush_unavailable_reason(connection)
            except StatementError as failure:
                problem = brief(str(failure), 300)
            if problem:
                raise unreachable(connection.label, problem)

    @staticmethod
    def was_committed(location: str, proof: str) -> bool:
        transaction = f"'{int(proof)}'::xid8"
        deadline = time.monotonic() + _SETTLE_SECONDS
        with closing(PostgresConnection(location, threading.Event())) as connection:
            try:
                while (status := connection.value(f"SELECT to_json(pg_xact_status({transaction}))")) == "in progress":
                    if time.monotonic() > deadline:
                        break
                    # Its client is gone, but after a power cut the server would take minutes to notice.
                    connection.script(
                        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_xid = {transaction}::xid"
                        " AND usename = session_user AND state LIKE 'idle in transaction%'"
                    )
                    time.sleep(0.02)
            except StatementError as failure:
                if isinstance(failure, ServerError) and failure.code == _ID_IN_THE_FUTURE:
                    return False
                status = brief(str(failure), 300)
            if status not in ("committed", "aborted"):
                raise UnavailableError(
                    Reason.COMMIT_IN_DOUBT,
                    f"Cannot tell yet whether {connection.label} committed transaction {proof}: "
                    f"{status or 'the server has forgotten it'}. Try again.",
                )
        return bool(status == "committed")

    def begin(self, stop: threading.Event) -> Transaction:
        return PostgresTransaction(self._location, self._limits, stop, None)

    def begin_apply(self, stop: threading.Event, locked_tables: Sequence[str]) -> Transaction:
        return PostgresTransaction(self._location, self._limits, stop, locked_tables)

    def refresh(self) -> None:
        """Every transaction starts from the present state."""
