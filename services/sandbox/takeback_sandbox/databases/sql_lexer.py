"""Splits SQL into tokens, so that a word inside a string or a comment is never taken for a command."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple


class TokenKind(Enum):
    WORD = auto()
    QUOTED = auto()
    STRING = auto()
    NUMBER = auto()
    SYMBOL = auto()


class Token(NamedTuple):
    kind: TokenKind
    text: str
    """A word in lower case, or a string or quoted name without its quotes."""
    start: int
    end: int

    @property
    def bare(self) -> str:
        """The text of a keyword or symbol. Empty for anything that only spells one."""
        return self.text if self.kind in (TokenKind.WORD, TokenKind.SYMBOL) else ""

    @property
    def depth_change(self) -> int:
        """How many parentheses it opens. Negative if it closes one."""
        return {"(": 1, ")": -1}.get(self.bare, 0)


_LETTER = r"A-Za-z_\x80-\U0010ffff"
_COMMON = (
    r"""|(?P<string>'(?:[^']|'')*+'?)|(?P<quoted>"(?:[^"]|"")*+"?)"""
    rf"|(?P<word>[{_LETTER}][{_LETTER}0-9$]*)|(?P<number>[0-9]+(?:\.[0-9]+)?)|(?P<symbol>.)"
)


class Dialect(Enum):
    POSTGRESQL = re.compile(
        r"(?P<skip>[ \t\n\r\f\v]+|--[^\n\r]*)|(?P<nested>/\*)|(?P<escaped>[eE]'(?:[^'\\]|''|\\.)*+'?)"
        rf"|(?P<tag>\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$)(?P<body>.*?)(?:(?P=tag)|\Z)" + _COMMON,
        re.DOTALL,
    )
    SQLITE = re.compile(
        r"(?P<skip>[ \t\n\r\f\ufeff]+|--[^\n]*|/\*.*?(?:\*/|\Z))|(?P<bracketed>\[[^\]]*\]?|`(?:[^`]|``)*+`?)" + _COMMON,
        re.DOTALL,
    )


_COMMENT_MARK = re.compile(r"/\*|\*/")
# Neither database folds other letters, so `Ä` and `ä` are two names.
_FOLD_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_QUERIES = ("select", "values", "table", "with", "(", "show", "explain", "lock")
WRITING_VERBS = frozenset({"insert", "replace", "update", "delete", "merge", "truncate"})


def fold_case(name: str) -> str:
    return name.translate(_FOLD_CASE)


def tokenize(text: str, dialect: Dialect) -> Iterator[Token]:
    position = 0
    while match := dialect.value.match(text, position):
        start = match.start()
        position = match.end()
        found = match[0]
        match match.lastgroup:
            case "nested":
                position = _end_of_comment(text, position)
            case "body":
                yield Token(TokenKind.STRING, match["body"], start, position)
            case "escaped":
                yield Token(TokenKind.STRING, re.sub(r"\\(.)|'(')", r"\1\2", found[2:-1]), start, position)
            case "string":
                yield Token(TokenKind.STRING, found[1:-1].replace("''", "'"), start, position)
            case "quoted" | "bracketed":
                yield Token(TokenKind.QUOTED, found[1:-1].replace(found[0] * 2, found[0]), start, position)
            case "word" | "number" | "symbol" as name:
                yield Token(TokenKind[name.upper()], fold_case(found), start, position)


def _end_of_comment(text: str, position: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(text, position):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(text)


def split_statements(text: str, dialect: Dialect) -> list[str]:
    """Each from its first token to its last, as the database would divide them. Empty ones are left out."""
    return [text[span] for span in statement_spans(text, dialect)]


def statement_spans(text: str, dialect: Dialect) -> Iterator[slice]:
    """Where `split_statements` finds them. A comment that is never closed is kept, for the server to refuse."""
    words: list[str] = []
    start = end = 0
    depth = 0
    in_body = False
    for token in tokenize(text, dialect):
        word = token.bare
        # Semicolons are in order inside a rule's parentheses, and in the body of a trigger or function.
        if word == ";" and not in_body and (depth <= 0 or words[0] != "create"):
            if words:
                yield slice(start, end)
            words = []
            depth = 0
            end = token.end
            continue
        if not words:
            start = token.start
        end = token.end
        depth += token.depth_change
        if word == "end" and (words[-1:] == [";"] or words[-2:] == ["begin", "atomic"]):
            in_body = False
        elif depth == 0 and _opens_body(words, word, dialect):
            in_body = True
        words.append(word)
    if has_open_comment(text[end:], dialect):
        yield slice(start if words else end, len(text))
    elif words:
        yield slice(start, end)


def has_open_comment(tail: str, dialect: Dialect) -> bool:
    """Whether what follows the last token ends inside a comment. SQLite allows that."""
    return dialect is Dialect.POSTGRESQL and not any(tokenize(f"{tail}\n;", dialect))


def _opens_body(earlier: list[str], word: str, dialect: Dialect) -> bool:
    if earlier[:1] != ["create"]:
        return False
    if dialect is Dialect.SQLITE:
        return word == "trigger" and earlier[1:3] in ([], ["temp"], ["temporary"])
    return (earlier[-1], word) == ("begin", "atomic") and not {"function", "procedure"}.isdisjoint(earlier[:4])


@dataclass(frozen=True)
class ParsedSql:
    text: str
    dialect: Dialect

    @cached_property
    def tokens(self) -> Sequence[Token]:
        """Without the semicolons at either end."""
        tokens = list(tokenize(self.text, self.dialect))
        kept = [index for index, token in enumerate(tokens) if token.bare != ";"]
        return tokens[kept[0] : kept[-1] + 1] if kept else []

    @cached_property
    def names(self) -> frozenset[str]:
        """Every keyword and name, in lower case."""
        return frozenset(
            token.text.lower() for token in self.tokens if token.kind in (TokenKind.WORD, TokenKind.QUOTED)
        )

    @cached_property
    def literals(self) -> frozenset[str]:
        return frozenset(token.text for token in self.tokens if token.kind in (TokenKind.STRING, TokenKind.NUMBER))

    @cached_property
    def inserts(self) -> dict[str, frozenset[str] | None]:
        """For each table that it inserts into by name, the columns listed, or None without a list. In lower case."""
        found: dict[str, frozenset[str] | None] = {}
        for index, token in enumerate(self.tokens):
            if token.bare == "into" and self.at(index - 1) != "merge":
                parts, after = self.dotted_name(index + 1)
                if self.at(after) == "as":
                    after += 2
                table = parts[-1].lower() if parts else ""
                found[table] = self._list_at(after)
        return found

    @property
    def may_write(self) -> bool:
        """Whether its own text could change something, given the right data."""
        words = [token.bare for token in self.tokens]
        if words[0] == "pragma":
            return "=" in words
        # A command after a WITH clause or inside one, and not FOR UPDATE or the function `replace`.
        return words[0] not in _QUERIES or any(
            word in WRITING_VERBS and earlier in ("(", ")") and later != "("
            for earlier, word, later in zip(words, words[1:], words[2:], strict=False)
        )

    def at(self, index: int) -> str:
        """The keyword or symbol at this position, if there is one."""
        return self.tokens[index].bare if index < len(self.tokens) else ""

    def starts_with(self, *words: str) -> bool:
        return self.skip(0, *words) == len(words)

    def skip(self, index: int, *words: str) -> int:
        """The position after these words if they stand at `index`, and otherwise `index`."""
        if all(self.at(index + offset) == word for offset, word in enumerate(words)):
            return index + len(words)
        return index

    def dotted_name(self, index: int) -> tuple[list[str], int]:
        """The parts of the name that starts at `index`, and the position after it."""
        parts = [token.text for token in self.tokens[index : index + 1]]
        while self.at(index + 1) == "." and index + 2 < len(self.tokens):
            index += 2
            parts.append(self.tokens[index].text)
        return parts, index + 1

    def _list_at(self, index: int) -> frozenset[str] | None:
        """What is between the parentheses that open at `index`, in lower case. None if there are none."""
        if self.at(index) != "(":
            return None
        inside = takewhile(lambda token: token.bare != ")", self.tokens[index + 1 :])
        return frozenset(token.text.lower() for token in inside) or None


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
