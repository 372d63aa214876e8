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
_SIGNALS = frozenset({"pg_terminate_backend", "pg_cancel_backend"})
_SETTING_NAME = re.compile(r"(?:re)?set (?:local |session (?!authorization))?(time zone|[\w.]+(?: \. \w+)*)")
# Apply has one transaction of its own.
_TRANSACTION_SETTING = re.compile(r"characteristics|transaction|(default_|idle_in_)?transaction_\w+")
_LASTING_SETTING = re.compile(
    r" set_config \( [^;]* , false \)"
    r"| (;|begin|then|else|loop|execute( format \()? ') set (?!local|constraints|transaction)"
)
_CATALOG_NAME = re.compile(r"pg_(?!sleep|typeof|notify|(try_)?advisory)\w+|information_schema")

# An ORM sends the same statement with other values thousands of times, and taking those out is far quicker than
# reading it again. That is safe in a text without comments, escapes, dollar quotes and code.
_NEEDS_LEXER = re.compile(r"--|/\*|\\|\$(?!\d)|^\s*[dD][oO]\b")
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
    cursor_name: str
    """Of a `DECLARE`, `FETCH`, `MOVE` or `CLOSE`."""
    has_semicolon: bool
    hides_setting: bool
    """Whether it may change a setting for the rest of the session, among other work that cannot be repeated."""

    @property
    def setting_name(self) -> str:
        """Of a `SET` or `RESET`."""
        return _setting_name(self.text)

    @property
    def is_about_rows(self) -> bool:
        return self.start[0] in _ROW_COMMANDS or self.start[0] in _CURSOR_COMMANDS

    @property
    def is_plain_query(self) -> bool:
        """Whether it leaves nothing that later statements of its transaction need."""
        return self.role is Role.QUERY and self.start[0] in _ROW_COMMANDS and "set_config" not in self.names

    @functools.cached_property
    def tries_lock(self) -> bool:
        """Whether it only asks for an advisory lock, without waiting."""
        is_lone_call = self.role is Role.QUERY and "from" not in self.names
        return is_lone_call and any(name.startswith("pg_try_advisory") for name in self.names)

    @property
    def copies_in(self) -> bool:
        return self.start[0] == "copy" and "stdin" in self.names

    @property
    def runs_alone(self) -> bool:
        """Whether the server refuses it inside a transaction."""
        first, second, *_ = self.start
        if first in ("create", "drop", "alter", "reindex") and " concurrently " in f"{self.text} ":
            return not self.names & {"function", "procedure"}
        if first == "reindex":
            return second in ("database", "schema", "system")
        return first == "cluster" and second in ("", "verbose")

    @property
    def adds_enum_value(self) -> bool:
        if self.start[0] == "do":
            return self.names >= {"alter", "type", "add", "value"}
        return self.start[:2] == ("alter", "type") and " add value " in self.text

    @property
    def upkeep_name(self) -> str:
        if self.start[0] == "select":
            return min(self.names & _SIGNALS)
        return "VACUUM" if self.start[0] == "vacuum" else " ".join(self.start[:2]).upper()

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
    def may_backdate(self) -> bool:
        """Whether it may store a time that it has worked out from the clock, and that lies in the past."""
        return self.role is Role.WRITE and self.uses_clock and ("interval" in self.names or " - " in self.text)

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
        if self.tries_lock or (self.start[0] == "copy" and self.start[1] != "("):
            return True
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
    plain = " ".join(words)
    role = _role(sql, plain)
    code = plain if sql.at(0) in _ROW_COMMANDS and role is not Role.SETTING and "set_config" in names else ""
    if sql.at(0) == "do":
        for body in sql.literals:
            names |= _names_in_code(body)
            code += _outline(body)
    return Shape(
        text=plain,
        start=tuple(map(sql.at, range(4))),
        names=frozenset(names),
        role=role,
        cursor_name=_cursor_name(sql),
        has_semicolon=any(token.bare == ";" for token in sql.tokens),
        hides_setting="reset" not in names and bool(_LASTING_SETTING.search(code)),
    )


_cached_shape = functools.lru_cache(1024)(_shape)


def _cursor_name(sql: ParsedSql) -> str:
    if sql.at(0) not in _CURSOR_COMMANDS:
        return ""
    words = [token.text for token in sql.tokens if token.bare != ";"]
    return "".join(words[1:2]) if sql.at(0) == "declare" else words[-1]


def _names_in_code(code: str) -> set[str]:
    tokens = list(tokenize(code, Dialect.POSTGRESQL))
    names = {token.text.lower() for token in tokens if token.kind in (TokenKind.WORD, TokenKind.QUOTED)}
    if "execute" in names:  # Its strings are statements, in which a commit is not allowed.
        for token in tokens:
            if token.kind is TokenKind.STRING:
                names |= ParsedSql(token.text, Dialect.POSTGRESQL).names - {"commit", "rollback"}
    return names


def _outline(code: str) -> str:
    """Without comments, and with only the first two words of each string."""
    words = []
    for token in tokenize(code, Dialect.POSTGRESQL):
        words += ["'", *token.text.lower().split()[:2]] if token.kind is TokenKind.STRING else [token.text]
    return f" {' '.join(words)} "


def _setting_name(plain: str) -> str:
    named = _SETTING_NAME.match(plain)
    return named[1].replace(" ", "").lower() if named else ""


def _role(sql: ParsedSql, plain: str) -> Role:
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
        return Role.NONE if _TRANSACTION_SETTING.fullmatch(_setting_name(plain)) else Role.SETTING
    if first == "select" and "set_config" in sql.names and "from" not in sql.names:
        return Role.SETTING
    if first == "vacuum" or (first, second) == ("alter", "system"):
        return Role.UPKEEP
    if first == "select" and sql.names & _SIGNALS:
        return Role.UPKEEP
    if first in ("create", "drop") and second in _SERVER_OBJECTS:
        return Role.UPKEEP
    if first == "copy":
        return Role.QUERY if "stdout" in sql.names and not sql.names & {"returning"} else Role.WRITE
    if first in _CURSOR_COMMANDS or first == "execute":
        return Role.QUERY
    keywords = {token.bare for token in sql.tokens}
    if first in ("select", "with") and "into" in keywords:
        return Role.WRITE
    if first == "explain" and "analyze" in keywords and keywords & {"insert", "update", "delete", "merge", "create"}:
        return Role.WRITE
    return Role.WRITE if sql.may_write or sql.names & {"nextval", "setval"} else Role.QUERY
