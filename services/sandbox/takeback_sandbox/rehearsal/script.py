"""The `sql` tool and `sql` checks, on a rehearsal copy."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from takeback_sandbox.databases.engine import StatementError
from takeback_sandbox.databases.output import ReturnedRows, brief
from takeback_sandbox.databases.postgres.connection import PostgresConnection
from takeback_sandbox.databases.refusals import refusal
from takeback_sandbox.databases.sql_lexer import Dialect, split_statements

# As psql reads it, and pg_dump writes it.
_COPY_WITH_DATA = re.compile(
    r"(\bFROM\s+STDIN\b[^;]*;)[^\n]*\n(.*?)^\\\.\r?$", re.IGNORECASE | re.DOTALL | re.MULTILINE
)


class ScriptStatement(NamedTuple):
    sql: str
    copy_data: str = ""


def read_script(text: str) -> list[ScriptStatement]:
    if "\0" in text:
        raise refusal("it holds a NUL character", "Remove it")
    statements = list(_statements(text.removeprefix("\ufeff")))  # Editors put this mark at the start of a file.
    if not statements:
        raise refusal("it is empty", "Give an SQL statement")
    for each in statements:
        if each.sql.startswith("\\"):
            raise refusal(f"{brief(each.sql.split()[0])} is a command of psql's", "Run the file with psql in a command")
    return statements


def _statements(text: str) -> Iterator[ScriptStatement]:
    start = 0
    for match in _COPY_WITH_DATA.finditer(text):
        *earlier, copy = split_statements(text[start : match.end(1)], Dialect.POSTGRESQL) or [""]
        if copy[:4].lower() == "copy":
            yield from map(ScriptStatement, earlier)
            yield ScriptStatement(copy, match[2])
            start = match.end()
    yield from map(ScriptStatement, split_statements(text[start:], Dialect.POSTGRESQL))


def run_script(url: str, statements: list[ScriptStatement], timeout: float, stop: threading.Event) -> ReturnedRows:
    """Returns the last rows that any statement returned, and all notices. Raises `StatementError`."""
    deadline = time.monotonic() + timeout
    notices = ReturnedRows()
    last = ReturnedRows()
    with closing(PostgresConnection(url, stop)) as connection:
        connection.on_notice = notices.add_notice
        for number, statement in enumerate(statements, start=1):
            try:
                rows = _run(connection, statement, deadline - time.monotonic())
            except StatementError as failure:
                if len(statements) == 1:
                    raise
                raise StatementError(f"number {number} (`{brief(statement.sql)}`): {failure}") from failure
            if rows.columns:
                last = rows
        if connection.in_transaction:
            raise StatementError("it begins a transaction, and does not end it. Add COMMIT")
    last.notices = notices.notices
    return last


def run_query(url: str, sql: str, timeout: float, stop: threading.Event, *, read_only: bool) -> ReturnedRows:
    """It is never committed."""
    with closing(PostgresConnection(url, stop)) as connection:
        connection.script("BEGIN READ ONLY" if read_only else "BEGIN")
        connection.script("SET LOCAL client_connection_check_interval = 100")
        connection.limit_time(timeout)
        return _run(connection, ScriptStatement(sql), timeout)


def _run(connection: PostgresConnection, statement: ScriptStatement, timeout: float) -> ReturnedRows:
    rows = ReturnedRows()
    data = [statement.copy_data.encode()] if statement.copy_data else []
    for part in connection.stream_bound(statement.sql.encode(), [], [], [], copy_data=data, timeout=timeout):
        if isinstance(part, bytes):
            continue
        columns = range(part.nfields)
        if not rows.columns:
            rows.columns = [_text(part.fname(index)) or "" for index in columns]
        if part.ntuples:
            rows.add(_text(part.get_value(0, index)) for index in columns)
    return rows


def _text(value: bytes | None) -> str | None:
    return None if value is None else bytes(value).decode(errors="backslashreplace")
