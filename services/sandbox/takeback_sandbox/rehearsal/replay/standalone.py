"""Runs a statement that cannot be in a transaction, so that it can be taken up again if it is cut short."""

from __future__ import annotations

import json
import threading

from takeback.sandbox.v1.recording_pb2 import RecordedRequest, RecordedTransaction
from takeback_sandbox.databases.engine import DatabaseLimits
from takeback_sandbox.databases.postgres.connection import PostgresConnection, ServerError, literal, milliseconds
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql, quote_name
from takeback_sandbox.rehearsal.recording.shapes import as_text, shape_of
from takeback_sandbox.rehearsal.replay.difference import DifferenceError
from takeback_sandbox.rehearsal.replay.requests import Sender, send

PROOF_PREFIX = "indexes "
# CONCURRENTLY waits for older transactions by a lock, and holds up neither reads nor writes while it does.
_CONCURRENT_LOCK_SECONDS = 600
_LONGEST_NAME = 63
_ALREADY_GONE = ("42704", "42P01")
_INDEXES = """
SELECT pg_catalog.json_object_agg(indexrelid, pg_catalog.json_build_array(indexrelid::regclass::text, indisvalid))
FROM pg_catalog.pg_index WHERE indrelid = pg_catalog.to_regclass({table})
"""


class StandaloneStatement:
    def __init__(
        self,
        location: str,
        original: RecordedTransaction,
        request: RecordedRequest,
        limits: DatabaseLimits,
        stop: threading.Event,
    ) -> None:
        self._request = request
        self._shape = shape_of(request.sql)
        self._connection = PostgresConnection(location, stop)
        self._connection.timeout = limits.replay_seconds
        self._original = original
        self._lock_seconds = _CONCURRENT_LOCK_SECONDS if "concurrently" in self._shape.names else limits.lock_seconds

    def prepare(self) -> None:
        self._connection.script("SET statement_timeout = 0; SET client_connection_check_interval = 100")
        for setting in self._original.settings:
            send(self._connection, setting)
        self._connection.script(
            f"SELECT pg_catalog.set_config('lock_timeout', '{milliseconds(self._lock_seconds)}', false) "
            "WHERE pg_catalog.current_setting('lock_timeout') = '0'"
        )

    def proof(self) -> str:
        """No index that this lists is the statement's own."""
        return PROOF_PREFIX + json.dumps(sorted(self._indexes()))

    def run(self, sender: Sender) -> None:
        sender.replay(self._connection, self._request, iter(()))

    def take_back(self, proof: str) -> bool:
        """After it has failed. Returns whether nothing of it is left."""
        return self._builds_index and not self._has_built_index(proof)

    def run_again(self, sender: Sender, proof: str) -> None:
        """It has been started before, with an unknown outcome."""
        if not self._shape.runs_alone:
            problem = "was cut short, and may have committed part of its work, which it would repeat"
            raise DifferenceError.at(self._request, problem)
        if self._builds_index and self._has_built_index(proof):
            return
        try:
            self.run(sender)
        except DifferenceError as difference:
            cause = difference.__cause__
            removes = self._shape.start[0] in ("drop", "alter")
            if not (removes and isinstance(cause, ServerError) and cause.code in _ALREADY_GONE):
                raise

    def close(self) -> None:
        self._connection.close()

    @property
    def _builds_index(self) -> bool:
        return self._shape.start[0] == "create"

    def _has_built_index(self, proof: str) -> bool:
        """Drops one that is half built, which would slow every write and serve no query."""
        earlier = json.loads(proof.removeprefix(PROOF_PREFIX))
        new = [index for oid, index in self._indexes().items() if oid not in earlier and self._may_be_named(index[0])]
        for name, is_valid in new:
            if not is_valid:
                self._connection.script(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
        return any(is_valid for _, is_valid in new)

    def _may_be_named(self, index: str) -> bool:
        has_no_name = " concurrently on " in self._shape.text
        *_, found = ParsedSql(index, Dialect.POSTGRESQL).tokens
        return has_no_name or found.text.lower() in {name[:_LONGEST_NAME] for name in self._shape.names}

    def _indexes(self) -> dict[str, tuple[str, bool]]:
        if not self._builds_index:
            return {}
        sql = ParsedSql(as_text(self._request.sql), Dialect.POSTGRESQL)
        after_keyword = [token.bare for token in sql.tokens].index("on") + 1
        parts, _ = sql.dotted_name(sql.skip(after_keyword, "only"))
        return self._connection.value(_INDEXES.format(table=literal(".".join(map(quote_name, parts))))) or {}
