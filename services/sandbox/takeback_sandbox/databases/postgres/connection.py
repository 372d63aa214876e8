"""A connection that sends one statement a call, streams its rows, and never waits past a deadline."""

from __future__ import annotations

import json
import math
import select
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq.abc import PGresult

from takeback_sandbox.databases.engine import (
    DiskFullError,
    LockTimeoutError,
    RetryableError,
    StatementError,
    TransactionLostError,
)
from takeback_sandbox.databases.output import brief
from takeback_sandbox.errors import unreachable

MIN_TIMEOUT_SECONDS = 30.0
_GRACE_SECONDS = 1.0  # The server gets to end a statement first, which keeps the transaction.
_DEFAULTS = {"connect_timeout": "10", "application_name": "takeback", "keepalives_idle": "30"}
_SERIALIZATION_FAILURE = "40001"
_DEADLOCK = "40P01"
_LOCK_TIMEOUT = "55P03"
_DISK_FULL = "53100"


class ServerError(StatementError):
    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


def milliseconds(seconds: float) -> int:
    return min(max(math.ceil(seconds * 1000), 1), 2**31 - 1)


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def array(values: list[str]) -> str:
    """A literal that takes the array type which its place calls for."""
    return literal("{" + ",".join('"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in values) + "}")


def connection_settings(location: str) -> dict[str, Any]:
    # libpq quotes whatever it cannot parse, and takes the rest of a password with a bare `@` or `/` for a host.
    try:
        parts = urlsplit(location)
        if parts.netloc.count("@") <= 1 and "@" not in parts.path + parts.fragment:
            settings = conninfo_to_dict(location)
            if str(settings.get("port", "")).replace(",", "").isdigit() or not settings.get("port"):
                return _DEFAULTS | settings | {"client_encoding": "UTF8"}
    except (ValueError, psycopg.ProgrammingError):
        pass
    raise unreachable(
        "the PostgreSQL database",
        "its URL is not of the form postgresql://user:password@host:port/name, with special characters percent-encoded",
    )


class PostgresConnection:
    def __init__(self, location: str, stop: threading.Event) -> None:
        settings = connection_settings(location)
        self.label = f"the PostgreSQL database {brief(str(settings.get('dbname', '')))}".rstrip()
        self.timeout = MIN_TIMEOUT_SECONDS
        """How long Takeback's own commands may take."""
        self.on_notice: Callable[[str], None] | None = None
        self.on_wait: Callable[[], None] | None = None
        """Called often while the server works. If it raises, the connection ends."""
        self._stop = stop
        try:
            self._connection = psycopg.connect(autocommit=True, **settings)
        except psycopg.Error as failure:
            cause = str(failure)
            for secret in filter(None, (settings.get("password"), settings.get("sslpassword"))):
                cause = cause.replace(secret, "***")
        else:
            self._connection.add_notice_handler(self._notice)
            self._pq = self._connection.pgconn
            return
        # Raised outside the handler, so that no traceback leads to the driver's own words.
        raise unreachable(self.label, brief(cause, 300).removeprefix("connection failed: "))

    @property
    def port(self) -> int:
        return self._connection.info.port

    @property
    def version(self) -> int:
        return self._pq.server_version // 10_000

    @property
    def client_encoding(self) -> str:
        return (self._pq.parameter_status(b"client_encoding") or b"").decode()

    @property
    def in_transaction(self) -> bool:
        return self._pq.transaction_status == pq.TransactionStatus.INTRANS

    def limit_time(self, seconds: float) -> None:
        self.script(f"SET LOCAL statement_timeout = {milliseconds(seconds)}")

    def script(self, commands: str) -> bytes | None:
        """Runs Takeback's own commands, and returns the last one's tag."""
        return self._last_result(commands).command_status

    def value(self, query: str) -> Any:
        """The JSON value that Takeback's own commands end with."""
        text = self._last_result(query).get_value(0, 0)
        return None if text is None else json.loads(bytes(text))

    def stream(self, statement: str, timeout: float) -> Iterator[PGresult]:
        """Runs a statement by the extended protocol, in which the server refuses more than one."""

        def send() -> None:
            self._pq.send_query_params(statement.encode(), None)
            self._pq.set_single_row_mode()

        return self._results(send, timeout)

    def stream_bound(
        self,
        statement: bytes,
        values: Sequence[bytes | None],
        types: Sequence[int],
        formats: Sequence[int],
        *,
        binary_results: bool = False,
        copy_data: Iterable[bytes],
        timeout: float,
    ) -> Iterator[PGresult | bytes]:
        """The same with parameters. A `COPY` gets `copy_data`, and each row that it sends comes as bytes."""

        def send() -> None:
            self._pq.send_query_params(statement, values, types, formats, int(binary_results))
            self._pq.set_single_row_mode()

        deadline = time.monotonic() + timeout + _GRACE_SECONDS
        for result in self._results(send, timeout):
            try:
                if result.status == pq.ExecStatus.COPY_IN:
                    self._send_copy_data(copy_data, deadline)
                elif result.status == pq.ExecStatus.COPY_OUT:
                    yield from self._copied_rows(deadline)
                else:
                    yield result
            except psycopg.OperationalError as failure:
                self.close()
                raise RetryableError("the connection to the database was lost") from failure

    def close(self) -> None:
        self._connection.close()

    def _send_copy_data(self, pieces: Iterable[bytes], deadline: float) -> None:
        for piece in pieces:
            while not self._pq.put_copy_data(piece):
                self._wait(select.POLLOUT, deadline)
            self._flush(deadline)
        while not self._pq.put_copy_end():
            self._wait(select.POLLOUT, deadline)
        self._flush(deadline)

    def _copied_rows(self, deadline: float) -> Iterator[bytes]:
        while True:
            size, row = self._pq.get_copy_data(1)
            if size < 0:
                return
            if size == 0:
                self._wait(select.POLLIN, deadline)
            else:
                yield bytes(row)

    def _flush(self, deadline: float) -> None:
        while self._pq.flush():
            self._wait(select.POLLIN | select.POLLOUT, deadline)

    def _last_result(self, commands: str) -> PGresult:
        return list(self._results(lambda: self._pq.send_query(commands.encode()), self.timeout))[-1]

    def _results(self, send: Callable[[], None], timeout: float) -> Iterator[PGresult]:
        deadline = time.monotonic() + timeout + _GRACE_SECONDS
        error = None
        try:
            send()
            self._flush(deadline)
            while True:
                while self._pq.is_busy():
                    self._wait(select.POLLIN, deadline)
                if (result := self._pq.get_result()) is None:
                    break
                if result.status == pq.ExecStatus.FATAL_ERROR:
                    error = error or _error(result)
                else:
                    yield result
        except psycopg.OperationalError as failure:
            self.close()
            raise RetryableError("the connection to the database was lost") from failure
        if error and (self._pq.status == pq.ConnStatus.BAD or error.code in (_SERIALIZATION_FAILURE, _DEADLOCK)):
            self.close()
            raise RetryableError(str(error))
        if error and error.code == _DISK_FULL:
            raise DiskFullError(self.label)
        if error and error.code == _LOCK_TIMEOUT:
            raise LockTimeoutError(str(error))
        if error:
            raise error

    def _wait(self, events: int, deadline: float) -> None:
        poller = select.poll()
        poller.register(self._pq.socket, events)
        ready = poller.poll(50)
        # Code on the server can catch a cancellation, but not the end of its connection.
        if self._stop.is_set() or time.monotonic() > deadline:
            self.close()
            raise TransactionLostError("it was interrupted" if self._stop.is_set() else "it ran out of time")
        if self.on_wait:
            try:
                self.on_wait()
            except BaseException:
                self.close()
                raise
        if ready:
            self._pq.consume_input()

    def _notice(self, notice: psycopg.errors.Diagnostic) -> None:
        if self.on_notice:
            self.on_notice(f"{notice.severity}: {notice.message_primary}")


def _error(result: PGresult) -> ServerError:
    def field(name: pq.DiagnosticField) -> str:
        return (result.error_field(name) or b"").decode(errors="replace")

    fields = pq.DiagnosticField
    parts = map(field, (fields.MESSAGE_PRIMARY, fields.MESSAGE_DETAIL, fields.MESSAGE_HINT))
    return ServerError(". ".join(part.rstrip(".") for part in parts if part), field(fields.SQLSTATE))
