"""Divides a step's SQL into statements, and decides what becomes of those that speak to the session itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from takeback_sandbox.databases.engine import StatementError
from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.refusals import TIMEOUTS, cleaned, refusal, refuse_by_text, setting_of
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql, has_open_comment, statement_spans
from takeback_shared.errors import InvalidArgumentError

COMMIT = "COMMIT"
"""The statement that ends a script's own transaction. It does all that a commit does, except commit."""

_ALONE = "The statement"
# The plan's transaction gives all that these ask for. SERIALIZABLE and READ ONLY are not among them.
_MODES = {
    *("work", "transaction", "deferred", "immediate", "exclusive", ","),
    *("isolation", "level", "repeatable", "read", "committed", "uncommitted", "write"),
}
_WITHOUT_EFFECT_ON_DATA = (
    "idle_in_transaction_session_timeout",
    "idle_session_timeout",
    "synchronous_commit",
    "transaction_timeout",
)
_ALREADY_SET = {
    "client_encoding": ("utf8", "utf-8", "unicode"),
    "session_replication_role": ("origin",),
    "standard_conforming_strings": ("on", "true"),
}


class ScriptStatement(NamedTuple):
    sql: ParsedSql
    subject: str
    """What a message calls it."""
    passed_over: str = ""
    """Why it does not run, if it does not."""


def parse_script(text: str, dialect: Dialect) -> list[ScriptStatement]:
    """Raises SQL_REFUSED if the text of any statement calls for it."""
    whole = ParsedSql(cleaned(text), dialect)
    spans = list(statement_spans(whole.text, dialect))
    if whole.tokens and has_open_comment(whole.text[whole.tokens[-1].end :].replace(";", " "), dialect):
        raise StatementError("a comment is never closed")
    if len(spans) <= 1:
        return [_classify(whole, _ALONE)]
    statements = []
    open_blocks = 0
    has_local = False
    line = 1
    counted = 0
    for number, span in enumerate(spans, start=1):
        line += whole.text.count("\n", counted, span.start)
        counted = span.start
        sql = ParsedSql(whole.text[span], dialect)
        subject = f"Statement {number:,} of {len(spans):,} (line {line:,}, `{brief(sql.text, 60)}`)"
        if _is_control(sql, "begin") or _is_control(sql, "start", "transaction"):
            open_blocks += 1
        elif _is_control(sql, "commit") or _is_control(sql, "end"):
            open_blocks -= 1
            has_local = False
            statements.append(ScriptStatement(ParsedSql(COMMIT, dialect), subject))
        elif not _is_control(sql, "set", "transaction"):
            has_local |= sql.starts_with("set", "local")
            statements.append(_classify(sql, subject))
    if open_blocks > 0:
        raise refusal("it has a BEGIN without a COMMIT, so it may be cut short", "Add the COMMIT")
    # Such a file expects the transaction that a migration tool puts around it.
    if has_local:
        statements.append(ScriptStatement(ParsedSql(COMMIT, dialect), "The end of the script"))
    return statements


def parse_entry(text: str, dialect: Dialect) -> ParsedSql:
    """A statement of the journal."""
    sql = ParsedSql(cleaned(text), dialect)
    if text != COMMIT and not _sets_timeout(sql):
        refuse_by_text(sql)
    return sql


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Has a refusal say which statement it is about."""
    try:
        yield
    except InvalidArgumentError as refused:
        raise InvalidArgumentError(refused.reason, refused.message.replace(_ALONE, subject, 1)) from refused


def _is_control(sql: ParsedSql, *words: str) -> bool:
    return sql.starts_with(*words) and all(token.bare in _MODES for token in sql.tokens[len(words) :])


def _sets_timeout(sql: ParsedSql) -> bool:
    setting = setting_of(sql)
    return setting is not None and setting.name in TIMEOUTS


def _classify(sql: ParsedSql, subject: str) -> ScriptStatement:
    if name := _needless_setting(sql):
        return ScriptStatement(sql, subject, f"Passed over, since Takeback sets {name} itself.")
    if not _sets_timeout(sql):
        with naming(subject):
            refuse_by_text(sql)
    return ScriptStatement(sql, subject)


def _needless_setting(sql: ParsedSql) -> str:
    """The name of what it sets, if the data comes out the same without that."""
    if sql.dialect is Dialect.SQLITE and sql.starts_with("pragma", "busy_timeout") and len(sql.tokens) > 2:
        return "busy_timeout"
    setting = setting_of(sql)
    if setting is None:
        return ""
    if setting.name in _WITHOUT_EFFECT_ON_DATA:
        return setting.name
    value = [token.text.lower() for token in sql.tokens[setting.value_at :] if token.bare not in ("=", "to")]
    if setting.name in _ALREADY_SET and " ".join(value) in ("", "default", *_ALREADY_SET[setting.name]):
        return setting.name
    return ""
