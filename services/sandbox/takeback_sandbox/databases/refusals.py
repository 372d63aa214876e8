"""Refuses, from its text alone, a statement that a sandbox could not record or take back."""

from __future__ import annotations

from typing import NamedTuple

from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql, TokenKind, split_statements
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

_TRANSACTION_CONTROL = {"begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release"}
_SESSION_STATE = {"prepare", "execute", "deallocate", "declare", "fetch", "move", "close", "listen", "unlisten"}
_OUTSIDE_TRANSACTIONS = {"vacuum", "checkpoint", "load", "discard"}
_SERVER_OBJECTS = {"database", "tablespace", "subscription", "system"}

GUARDED_SETTINGS = frozenset(
    {
        "client_connection_check_interval",
        "client_encoding",
        "idle_in_transaction_session_timeout",
        "idle_session_timeout",
        "lock_timeout",
        "session_authorization",
        "session_replication_role",
        "standard_conforming_strings",
        "statement_timeout",
        "synchronous_commit",
        "track_counts",
        "transaction_deferrable",
        "transaction_isolation",
        "transaction_read_only",
        "transaction_timeout",
    }
)
"""PostgreSQL settings on which the recording, the timeouts or the commit depend."""

TIMEOUTS = ("lock_timeout", "statement_timeout")
"""Those of them that a step may shorten with SET."""

REHEARSAL_RUNS_IT = "open the plan with the strategy `rehearsal`, which runs it"
_ALL_SETTINGS = "all settings"
_SETTING_SYNTAX = {
    "all": _ALL_SETTINGS,
    "authorization": "session_authorization",
    "names": "client_encoding",
    "schema": "search_path",
    "time": "timezone",
    "xml": "xmloption",
}


class Setting(NamedTuple):
    """What a PostgreSQL `SET` or `RESET` changes."""

    name: str
    is_local: bool
    value_at: int
    """The position of the token after the name."""


def setting_of(sql: ParsedSql) -> Setting | None:
    if sql.dialect is not Dialect.POSTGRESQL or sql.at(0) not in ("set", "reset") or len(sql.tokens) < 2:
        return None
    has_scope = sql.at(1) in ("local", "session") and len(sql.tokens) > 2
    parts, after = sql.dotted_name(2 if has_scope else 1)
    name = ".".join(parts).lower()
    return Setting(_SETTING_SYNTAX.get(name, name), sql.at(1) == "local", after)


def refusal(cause: str, next_step: str) -> InvalidArgumentError:
    return InvalidArgumentError(Reason.SQL_REFUSED, f"The statement was refused: {cause}. {next_step}.")


def needs_rehearsal(cause: str, next_step: str) -> InvalidArgumentError:
    return refusal(cause, f"{next_step}, or {REHEARSAL_RUNS_IT}")


def not_transactional(what: str) -> InvalidArgumentError:
    return refusal(f"{what} cannot be rolled back", "Run it yourself, before or after the plan")


def guarded_setting(name: str) -> InvalidArgumentError:
    next_step = f"Use `SET {name}` as a statement of its own" if name in TIMEOUTS else "Leave that out"
    return needs_rehearsal(f"it changes {name}, on which the sandbox depends", next_step)


def several_statements() -> InvalidArgumentError:
    return refusal("it holds several statements", "Give just one here")


def cleaned(text: str) -> str:
    if "\0" in text:
        raise refusal("it holds a NUL character", "Remove it")
    return text.removeprefix("\ufeff")  # Editors put this mark at the start of a file.


def parse_or_refuse(text: str, dialect: Dialect) -> ParsedSql:
    """One statement that the database can run as it is."""
    sql = ParsedSql(cleaned(text), dialect)
    if any(token.bare == ";" for token in sql.tokens) and len(split_statements(sql.text, dialect)) > 1:
        raise several_statements()
    refuse_by_text(sql)
    return sql


def refuse_by_text(sql: ParsedSql) -> None:
    if not sql.tokens:
        raise refusal("it is empty", "Give an SQL statement")
    first = sql.at(0)
    if first in _TRANSACTION_CONTROL or (first == "prepare" and sql.at(1) == "transaction"):
        raise _transaction_control(first.upper(), sql.dialect)
    if first in ("attach", "detach"):
        raise refusal(f"{first.upper()} reaches another database", "Register that database as a resource")
    if sql.dialect is Dialect.POSTGRESQL:
        _refuse_for_postgresql(sql)
    if first in _OUTSIDE_TRANSACTIONS:
        raise not_transactional(first.upper())


def _transaction_control(what: str, dialect: Dialect) -> InvalidArgumentError:
    cause = f"{what} controls the transaction, which Takeback does"
    if dialect is Dialect.POSTGRESQL:
        return needs_rehearsal(cause, "Leave it out, since Apply commits the plan")
    return refusal(cause, "Leave it out; Apply commits the plan")


def _refuse_for_postgresql(sql: ParsedSql) -> None:
    first = sql.at(0)
    second = sql.at(1)
    if first == "copy":
        raise needs_rehearsal("COPY reads or writes a file, a program or a stream", "Use INSERT or SELECT")
    if first == "\\":
        raise needs_rehearsal("it is a command of psql's own", "Leave it out")
    if first == "vacuum":
        raise needs_rehearsal("VACUUM cannot run in a transaction", "Run it after Apply")
    if first in _SESSION_STATE:
        raise needs_rehearsal(f"{first.upper()} keeps state in the session", "Run the statement itself instead")
    if first in ("create", "drop", "alter", "reindex") and second in _SERVER_OBJECTS:
        # ALTER DATABASE is mostly transactional, and the server refuses the forms that are not.
        if (first, second) != ("alter", "database"):
            raise not_transactional(f"{first} {second}".upper())
    elif first != "refresh" and any(token.bare == "concurrently" for token in sql.tokens):
        raise needs_rehearsal("CONCURRENTLY cannot run in a transaction", "Leave that word out")
    if setting := setting_of(sql):
        if setting.name in ("transaction", "characteristics"):
            raise _transaction_control("SET TRANSACTION", sql.dialect)
        if setting.name in GUARDED_SETTINGS or setting.name == _ALL_SETTINGS:
            raise guarded_setting(setting.name)
    for index, token in enumerate(sql.tokens[:-2]):
        argument = sql.tokens[index + 2]
        if (
            token.text == "set_config"
            and argument.kind is TokenKind.STRING
            and argument.text.lower() in GUARDED_SETTINGS
        ):
            raise guarded_setting(argument.text.lower())
