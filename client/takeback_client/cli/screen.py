"""Writes text for people. Everything passes through `visible`, so no text from a plan can act on a terminal."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TextIO, TypeAlias

_PIPED_COLUMNS = 160
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
# Control characters but the tab, characters that reorder or break a line, and bytes that were not UTF-8.
_ACTIVE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Styled(NamedTuple):
    text: str
    style: str


Text: TypeAlias = str | Styled


def visible(text: str) -> str:
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shorten(text: str, limit: int) -> str:
    """The text on one line, cut to fit."""
    line = " ↵ ".join(part.strip() for part in text.strip().split("\n", limit) if part.strip())
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"


def _plain(part: Text) -> str:
    return visible(part if isinstance(part, str) else part.text)


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.is_terminal = stream.isatty()
        self.can_redraw = self.is_terminal and os.environ.get("TERM") != "dumb"
        self._coloured = self.can_redraw and not os.environ.get("NO_COLOR")

    @property
    def columns(self) -> int:
        return shutil.get_terminal_size().columns if self.is_terminal else _PIPED_COLUMNS

    def line(self, *parts: Text) -> None:
        text = "".join(map(self._render, parts)) + "\n"
        encoding = self.stream.encoding or "utf-8"
        self.stream.write(text.encode(encoding, "backslashreplace").decode(encoding))

    def block(self, text: str, indent: str = "") -> None:
        """Several lines, such as a command's output."""
        for line in re.split("\r?\n", text.removesuffix("\n").removesuffix("\r")) if text else ():
            self.line(indent, line)

    def heading(self, text: str) -> None:
        self.line()
        self.line(Styled(text, "bold"))

    def error(self, message: str) -> None:
        self.line(Styled("Error: ", "red"), message)

    def warning(self, message: str) -> None:
        self.line(Styled("Warning: ", "yellow"), message)

    def table(self, rows: Iterable[Sequence[Text]], headers: Sequence[str] = (), indent: str = "") -> None:
        """Aligned columns. Nothing is wrapped or cut, so ids can be copied and lines searched."""
        rows = [*([[Styled(header.upper(), "dim") for header in headers]] if headers else []), *rows]
        widths = [max(width(_plain(cell)) for cell in column) for column in zip(*rows, strict=True)]
        for row in rows:
            cells = list(row)
            while cells and not _plain(cells[-1]):
                cells.pop()
            parts: list[Text] = [indent]
            for cell, column in zip(cells, widths, strict=False):
                parts += [cell, " " * (column - width(_plain(cell)) + 2)]
            self.line(*parts[:-1])

    def fields(self, pairs: Iterable[tuple[str, Text]]) -> None:
        """Labelled values, less the empty ones."""
        self.table([(Styled(label, "dim"), value) for label, value in pairs if _plain(value)], indent="  ")

    def hints(self, hints: Sequence[tuple[str, str]]) -> None:
        """Commands to run next, each with what it does."""
        if hints:
            self.heading("Next")
            self.table([(Styled(f"takeback {words}", "cyan"), Styled(why, "dim")) for words, why in hints], indent="  ")

    def _render(self, part: Text) -> str:
        if isinstance(part, Styled) and part.style and part.text and self._coloured:
            return f"\x1b[{_STYLES[part.style]}m{_plain(part)}\x1b[0m"
        return _plain(part)
