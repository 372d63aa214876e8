"""Times that PostgreSQL reads from the clock once and keeps in a definition, as it does for `'now'::timestamp`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from takeback_sandbox.databases.data_flow import CLOCK_LITERALS
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql

_MARK = " (assigned at Apply)"
_DAY = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d:\d\d(?:\.\d+)?(?:[+-]\d\d(?::\d\d)?)?"
_MOMENT = re.compile(rf"'(?:{_DAY}(?: {_TIME})?|{_TIME})'")
_CLOCK_LITERAL = re.compile(rf"'\s*(?:{'|'.join(sorted(CLOCK_LITERALS))})\b", re.IGNORECASE)
_CLOCK_FUNCTIONS = {"now", "current_date", "current_timestamp", "localtimestamp"}


def marked(sql: ParsedSql, lines: Iterable[str]) -> list[str]:
    """Lines about the schema as the journal shows them."""
    if not _freezes_time(sql):
        return list(lines)
    return [line + _MARK if any(moment not in sql.text for moment in _MOMENT.findall(line)) else line for line in lines]


def timeless(sql: ParsedSql, lines: Iterable[str]) -> list[str]:
    """The same, as a replay compares them. The statement's own times are the same in every run."""
    if not _freezes_time(sql):
        return list(lines)
    return [_MOMENT.sub("'…'", line.removesuffix(_MARK)) for line in lines]


def _freezes_time(sql: ParsedSql) -> bool:
    if sql.dialect is not Dialect.POSTGRESQL:
        return False
    # A partition's bounds are the one place where a function is called at once.
    return bool(_CLOCK_LITERAL.search(sql.text) or ("partition" in sql.names and sql.names & _CLOCK_FUNCTIONS))
