"""Refuses, from its text alone, a statement that a sandbox could not record or take back."""

from __future__ import annotations

from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql, TokenKind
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

_SETTING_SYNTAX = {"all": "all settings", "names": "client_encoding", "authorization": "session_authorization"}


def refusal(cause: str, next_step: str) -> InvalidArgumentError:
    return InvalidArgumentError(Reason.SQL_REFUSED, f"The statement was refused: {cause}. {next_step}.")


def not_transactional(what: str) -> InvalidArgumentError:
    return refusal(f"{what} cannot be rolled back", "Run it yourself, before or after the plan")


def guarded_setting(name: str) -> InvalidArgumentError:
    return refusal(
        f"it changes {name}, on which the sandbox depends", "Leave that out; a step's `timeout` sets its time limit"
    )


def several_statements() -> InvalidArgumentError:
    return refusal("it holds several statements", "Give each a step of its own")


def parse_or_refuse(text: str, dialect: Dialect) -> ParsedSql:
    if "\0" in text:
        raise refusal("it holds a NUL character", "Remove it")
    sql = ParsedSql(text.removeprefix("\ufeff"), dialect)  # Editors put this mark at the start of a file.
    if not sql.tokens:
        raise refusal("it is empty", "Give one SQL statement")
    first = sql.at(0)
    if first in _TRANSACTION_CONTROL or (first == "prepare" and sql.at(1) == "transaction"):
        raise _transaction_control(first.upper())
    if _has_more_statements(sql):
        raise several_statements()
    if first in ("attach", "detach"):
        raise refusal(f"{first.upper()} reaches another database", "Register that database as a resource")
    if first in _OUTSIDE_TRANSACTIONS:
        raise not_transactional(first.upper())
    if dialect is Dialect.POSTGRESQL:
        _refuse_for_postgresql(sql)
    return sql


def _transaction_control(what: str) -> InvalidArgumentError:
    return refusal(f"{what} controls the transaction, which Takeback does", "Leave it out; Apply commits the plan")


def _has_more_statements(sql: ParsedSql) -> bool:
    """Semicolons are in order only inside a rule's parentheses, and in the body of a trigger or function."""
    depth = 0
    in_body = False
    opener = ("begin", "atomic") if sql.dialect is Dialect.POSTGRESQL else ("trigger",)
    for index, token in enumerate(sql.tokens):
        word = token.bare
        depth += token.depth_change
        if sql.at(0) == "create" and sql.skip(index, *opener) > index:
            in_body = sql.dialect is Dialect.POSTGRESQL or index <= 2
        elif word == "end" and sql.at(index - 1) in (";", "atomic"):
            in_body = False
        elif word == ";" and not in_body and (depth <= 0 or sql.at(0) != "create"):
            return True
    return False


def _refuse_for_postgresql(sql: ParsedSql) -> None:
    first = sql.at(0)
    second = sql.at(1)
    if first == "copy":
        raise refusal("COPY reads or writes a file, a program or a stream", "Use INSERT or SELECT")
    if first in _SESSION_STATE:
        raise refusal(f"{first.upper()} needs a session that outlasts the step", "Run the statement itself instead")
    if first in ("create", "drop", "alter", "reindex") and second in _SERVER_OBJECTS:
        # ALTER DATABASE is mostly transactional, and the server refuses the forms that are not.
        if (first, second) != ("alter", "database"):
            raise not_transactional(f"{first} {second}".upper())
    elif first != "refresh" and any(token.bare == "concurrently" for token in sql.tokens):
        raise refusal("CONCURRENTLY cannot run in a transaction", "Leave it out, or run the statement after Apply")
    if first in ("set", "reset") and len(sql.tokens) > 1:
        has_scope = second in ("local", "session") and len(sql.tokens) > 2
        name = sql.tokens[2 if has_scope else 1].text.lower()
        if name in ("transaction", "characteristics"):
            raise _transaction_control("SET TRANSACTION")
        if name in GUARDED_SETTINGS or name in _SETTING_SYNTAX:
            raise guarded_setting(_SETTING_SYNTAX.get(name, name))
    for index, token in enumerate(sql.tokens[:-2]):
        argument = sql.tokens[index + 2]
        if (
            token.text == "set_config"
            and argument.kind is TokenKind.STRING
            and argument.text.lower() in GUARDED_SETTINGS
        ):
            raise guarded_setting(argument.text.lower())
