"""Text that is safe to show and fits its place, with an optional style."""

from __future__ import annotations

import re
from typing import NamedTuple, TypeAlias

# Control characters but the tab, characters that reorder or break a line, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE_IN_LINES = re.compile(_UNSAFE.pattern.replace("\x0a-", "\x0b-"))


class Styled(NamedTuple):
    text: str
    style: str
    """A colour, `bold`, `dim`, or empty for none."""


Printable: TypeAlias = str | Styled


def visible(text: str) -> str:
    """The text, with an escape for each character that could act on a terminal."""
    return _UNSAFE.sub(escape_match, text)


def visible_lines(text: str) -> str:
    """As `visible`, but line ends stay, each as a newline."""
    return _UNSAFE_IN_LINES.sub(escape_match, text.replace("\r\n", "\n"))


def escape_match(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def width(text: str) -> int:
    """How many columns of a terminal it takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # Imported late, to keep commands quick to start.

    return cell_len(text)


def fit_line(text: str, limit: int) -> str:
    """The text on one line, with `↵` for each line end, cut to `limit` characters."""
    parts = [part.strip() for part in text.strip().split("\n", limit)]
    line = " ↵ ".join(part for part in parts if part)
    if len(line) <= limit:
        return line
    return line[: limit - 1].rstrip() + "…"
