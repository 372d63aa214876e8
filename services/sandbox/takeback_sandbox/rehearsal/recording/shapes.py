"""Tells from a statement's text what part it plays in a recording."""

from __future__ import annotations

import enum
import functools
import re
from dataclasses import dataclass

from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql, TokenKind, tokenize

CLOCK_FUNCTIONS = frozenset(
    [
        "now",
        "current_timestamp",
        "current_date",
        "current_time",
        "localtimestamp",
        "localtime",
        "clock_timestamp",
        "statement_timestamp",
        "transaction_timestamp",
        "timeofday",
    ]
)
CHANCE_FUNCTIONS = frozenset(
    [
        "random",
        "random_normal",
        "gen_random_uuid",
        "gen_random_bytes",
        "gen_salt",
        "uuid_generate_v1",
        "uuid_generate_v1mc",
        "uuid_generate_v4",
        "uuidv4",
        "uuidv7",
    ]
)
_ROW_COMMANDS = frozenset({"select", "values", "table", "with", "(", "insert", "update", "delete", "merge", "copy"})
_CURSOR_COMMANDS = frozenset({"declare", "fetch", "move", "close"})
_NO_EFFECT = frozenset({"show", "listen", "unlisten", "checkpoint", "load", "prepare", "deallocate"})
_SERVER_OBJECTS = frozenset({"database", "tablespace"})
_CATALOG_NAME = re.compile(r"pg_(?!sleep|typeof|notify|(try_)?advisory)\w+|information_schema")

# An ORM sends the same statement with other values thousands of times, and taking those out is far quicker than
# reading it again. That is safe in a text without comments, escapes and dollar quotes.
_NEEDS_LEXER = re.compile(r"--|/\*|\\|\$[^\d$]*\$")
_VALUES = re.compile(r"""("[^"]*"|'now')|'[^']*'|(?<![\w$])\d[\d.]*""")
_REPEATED_ROWS = re.compile(r"(\([^()]*\))(?:\s*,\s*\1)+")
_LONGEST_CACHED = 8192


class Role(enum.Enum):
    BEGIN = enum.auto()
    COMMIT = enum.auto()
    ROLLBACK = enum.auto()
    SAVEPOINT = enum.auto()
    """Makes, releases or rolls back to one."""
    SETTING = enum.auto()
    QUERY = enum.auto()
    """It may still write, through a function."""
    WRITE = enum.auto()
    UPKEEP = enum.auto()
    """It concerns the copy's server, and Apply leaves it out."""
    NONE = enum.auto()
    """Nothing of it needs to run again. A `PREPARE` is recorded with each `EXECUTE` of it."""


@dataclass(frozen=True)
class Shape:
    """A statement without its values."""

    text: str
    start: tuple[str, ...]
    """Its first words, filled up with empty ones."""
    names: frozenset[str]
    """Every keyword and name in lower case, those in the code of a `DO` too."""
    role: Role
    has_semicolon: bool

    @property
    def is_about_rows(self) -> bool:
        return self.start[0] in _ROW_COMMANDS or self.start[0] in _CURSOR_COMMANDS

    @property
    def copies_in(self) -> bool:
        return self.start[0] == "copy" and "stdin" in self.names

    @property
    def runs_alone(self) -> bool:
        """Whether the server refuses it inside a transaction."""
        first, second, *_ = self.start
        if first in ("create", "drop", "alter", "reindex") and " concurrently " in self.text:
            return not self.names & {"function", "procedure"}
        if first == "reindex":
            return second in ("database", "schema", "system")
        return first == "cluster" and second in ("", "verbose")

    @property
    def adds_enum_value(self) -> bool:
        return self.start[0] in ("alter", "do") and self.names >= {"alter", "type", "add", "value"}

    @functools.cached_property
    def reads_catalog(self) -> bool:
        return any(map(_CATALOG_NAME.fullmatch, self.names))

    @property
    def uses_chance(self) -> bool:
        return not self.names.isdisjoint(CHANCE_FUNCTIONS)

    @property
    def uses_clock(self) -> bool:
        return not self.names.isdisjoint(CLOCK_FUNCTIONS)

    @property
    def lasts_for_session(self) -> bool:
        """Of a setting."""
        if self.start[0] == "select":
            return "false" in self.names
        return self.start[1] not in ("local", "constraints")

    @functools.cached_property
    def has_telling_rows(self) -> bool:
        """Whether what it returns is about users' data, and not about the server, which differs in a copy."""
        if self.role is Role.WRITE:
            return self.start[0] not in ("explain", "create")
        if self.role is not Role.QUERY or self.reads_catalog or self.start[0] == "explain":
            return False
        return self.start[0] in ("fetch", "table", "execute") or bool(self.names & {"from", "currval", "lastval"})


def as_text(sql: bytes) -> str:
    """Encoding it the same way gives the same bytes, whatever the connection's encoding."""
    return sql.decode(errors="surrogateescape")


def shape_of(sql: bytes) -> Shape:
    text = as_text(sql)
    if not _NEEDS_LEXER.search(text):
        text = _REPEATED_ROWS.sub(r"\1", _VALUES.sub(lambda match: match[1] or "0", text))
    return _cached_shape(text) if len(text) <= _LONGEST_CACHED else _shape(text)


def _shape(text: str) -> Shape:
    sql = ParsedSql(text, Dialect.POSTGRESQL)
    words = ["?" if token.kind in (TokenKind.STRING, TokenKind.NUMBER) else token.text for token in sql.tokens]
    names = set(sql.names)
    if "now" in sql.literals:
        names.add("now")
    if sql.at(0) == "do":
        for code in sql.literals:
            names |= _names_in_code(code)
    return Shape(
        text=" ".join(words),
        start=tuple(map(sql.at, range(4))),
        names=frozenset(names),
        role=_role(sql),
        has_semicolon=any(token.bare == ";" for token in sql.tokens),
    )


_cached_shape = functools.lru_cache(1024)(_shape)


def _names_in_code(code: str) -> set[str]:
    tokens = list(tokenize(code, Dialect.POSTGRESQL))
    names = {token.text.lower() for token in tokens if token.kind in (TokenKind.WORD, TokenKind.QUOTED)}
    if "execute" in names:  # Its strings are statements, in which a commit is not allowed.
        for token in tokens:
            if token.kind is TokenKind.STRING:
                names |= ParsedSql(token.text, Dialect.POSTGRESQL).names - {"commit", "rollback"}
    return names


def _role(sql: ParsedSql) -> Role:
    first = sql.at(0)
    second = sql.at(1)
    if not sql.tokens or first in _NO_EFFECT:
        return Role.NONE
    if first in ("begin", "start"):
        return Role.BEGIN
    if first in ("commit", "end"):
        return Role.COMMIT
    if first in ("rollback", "abort"):
        return Role.SAVEPOINT if "to" in (second, sql.at(2)) else Role.ROLLBACK
    if first in ("savepoint", "release"):
        return Role.SAVEPOINT
    if first in ("set", "reset", "discard"):
        is_about_transactions = "transaction" in sql.names or any("transaction_" in name for name in sql.names)
        return Role.NONE if is_about_transactions else Role.SETTING
    if first == "select" and "set_config" in sql.names and "from" not in sql.names:
        return Role.SETTING
    if first == "vacuum" or (first, second) == ("alter", "system"):
        return Role.UPKEEP
    if first in ("create", "drop") and second in _SERVER_OBJECTS:
        return Role.UPKEEP
    if first == "copy":
        return Role.QUERY if "stdout" in sql.names and not sql.names & {"returning"} else Role.WRITE
    if first in _CURSOR_COMMANDS or first == "execute":
        return Role.QUERY
    return Role.WRITE if sql.may_write or sql.names & {"nextval", "setval"} else Role.QUERY
