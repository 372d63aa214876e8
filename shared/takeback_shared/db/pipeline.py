"""Sends several statements to PostgreSQL in one round trip.

A decision runs about sixty small statements, and waking the server for each would cost more than running it. psycopg's
own pipeline still sends them one by one, so this uses libpq's.
"""

from __future__ import annotations

import select
from collections.abc import Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult


class Answer(NamedTuple):
    rows: Sequence[Sequence[Any]]
    changed_rows: int


class _Statement(NamedTuple):
    sql: bytes
    values: Sequence[Any]
    formats: Sequence[Format] | None


class Pipeline:
    """One for each connection. Its failures are psycopg's."""

    def __init__(self, connection: psycopg.Connection[Any], *, may_prepare: bool) -> None:
        self._connection = connection
        self._libpq = connection.pgconn
        self._transformer = Transformer(connection)
        self._may_prepare = may_prepare
        self._names: dict[bytes, bytes] = {}
        self._waiting: list[_Statement] = []

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def add(self, sql: str, values: Sequence[Any], is_binary: Sequence[bool]) -> None:
        """`sql` has $1, $2 and so on. Nothing is sent before `send`."""
        formats = [PyFormat.BINARY if each else PyFormat.TEXT for each in is_binary]
        dumped = self._transformer.dump_sequence(values, formats)
        self._waiting.append(_Statement(sql.encode(), dumped, self._transformer.formats))

    def discard(self) -> None:
        self._waiting = []

    def send(self) -> Answer:
        """Runs the statements in order, up to the first that fails. Returns the answer to the last."""
        statements = self._waiting
        self._waiting = []
        if self._may_prepare:
            self._prepare(statements)
        try:
            results = self._exchange(statements)
        except BaseException:
            self._libpq.finish()  # What is still on its way would be taken for the answer to a later statement.
            raise
        for result in results:
            self._check(result)
        last = results[-1]
        self._transformer.set_pgresult(last)
        return Answer(self._transformer.load_rows(0, last.ntuples, tuple), last.command_tuples or 0)

    def _prepare(self, statements: Sequence[_Statement]) -> None:
        for sql, _, _ in statements:
            if sql not in self._names:
                name = b"takeback_%d" % len(self._names)
                self._check(self._libpq.prepare(name, sql))
                self._names[sql] = name

    def _exchange(self, statements: Sequence[_Statement]) -> list[PGresult]:
        libpq = self._libpq
        libpq.enter_pipeline_mode()
        for sql, values, formats in statements:
            if sql in self._names:
                libpq.send_query_prepared(self._names[sql], values, formats, Format.BINARY)
            else:
                libpq.send_query_params(sql, values, None, formats, Format.BINARY)
        libpq.pipeline_sync()
        while libpq.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        results: list[PGresult] = []
        for _ in statements:
            results += iter(self._next_result, None)
        self._next_result()  # That of the sync.
        libpq.exit_pipeline_mode()
        return results

    def _next_result(self) -> PGresult | None:
        """None after each statement's."""
        while self._libpq.is_busy():
            self._wait(select.POLLIN)
        return self._libpq.get_result()

    def _wait(self, events: int) -> None:
        ready = select.poll()
        ready.register(self._libpq.socket, events)
        ready.poll()
        self._libpq.consume_input()

    def _check(self, result: PGresult) -> None:
        if result.status not in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
            raise error_from_result(result, self._connection.info.encoding)
