"""Fits text into a one-line message."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+")
_ACTIVE_IN_DOUBLE_QUOTES = re.compile(r'["$`\\!]')


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters, the last of which is `…` if any were cut."""
    if len(text) <= limit:
        return text
    return text[: limit - 1] + "…"


def one_line(text: str, limit: int = 80) -> str:
    """Shortens text of any size, with each run of white space as one space and `?` for what cannot be printed."""
    words = " ".join(text[: limit * 4].split())
    printable = "".join(character if character.isprintable() else "?" for character in words)
    return shorten(printable, limit)


def counted(number: int, noun: str) -> str:
    """Such as `1 change` or `1,200 changes`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def and_more(shown: Sequence[str], total: int) -> str:
    """`a, b and 5 more`, for the first two of seven things."""
    joined = ", ".join(shown)
    if total <= len(shown):
        return joined
    return f"{joined} and {total - len(shown):,} more"


def as_typed(words: Iterable[str]) -> str:
    """A command line that a shell reads as these words, with no more quotes than a person would use."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if _PLAIN_WORD.fullmatch(word):
        return word
    if "'" in word and not _ACTIVE_IN_DOUBLE_QUOTES.search(word):
        return f'"{word}"'
    return "'" + word.replace("'", r"'\''") + "'"
