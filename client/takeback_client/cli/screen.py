"""Writes text for people. Everything passes through `visible`, so no text from a plan can act on a terminal."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TextIO

from takeback_client.presentation.text import Printable, Styled, visible, width

_PIPED_COLUMNS = 160
_STYLE_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


class NextCommand(NamedTuple):
    """A command that the user may want to run next."""

    words: str
    """What follows `takeback`."""
    purpose: str


def _unstyled(part: Printable) -> str:
    return visible(part if isinstance(part, str) else part.text)


class Screen:
    """Standard output or standard error."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.is_terminal = stream.isatty()
        self.can_redraw = self.is_terminal and os.environ.get("TERM") != "dumb"
        self._coloured = self.can_redraw and not os.environ.get("NO_COLOR")

    @property
    def columns(self) -> int:
        import shutil  # Imported late, to keep commands quick to start.

        return shutil.get_terminal_size().columns if self.is_terminal else _PIPED_COLUMNS

    def line(self, *parts: Printable) -> None:
        self._write("".join(map(self._render, parts)) + "\n")

    def write_now(self, text: str) -> None:
        """For text that has been through `visible_lines`."""
        self._write(text)
        self.stream.flush()

    def block(self, text: str, indent: str = "") -> None:
        """Several lines, such as a command's output."""
        if not text:
            return
        for line in re.split("\r?\n", text.removesuffix("\n").removesuffix("\r")):
            self.line(indent, line)

    def heading(self, text: str) -> None:
        self.line()
        self.line(Styled(text, "bold"))

    def error(self, message: str) -> None:
        self.line(Styled("Error: ", "red"), message)

    def warning(self, message: str) -> None:
        self.line(Styled("Warning: ", "yellow"), message)

    def table(self, rows: Iterable[Sequence[Printable]], headers: Sequence[str] = (), indent: str = "") -> None:
        """Aligned columns. Nothing is wrapped or cut, so ids can be copied and lines searched."""
        rows = list(rows)
        if headers:
            rows.insert(0, [Styled(header.upper(), "dim") for header in headers])
        widths = [max(width(_unstyled(cell)) for cell in column) for column in zip(*rows, strict=True)]
        for row in rows:
            cells = list(row)
            while cells and not _unstyled(cells[-1]):
                cells.pop()
            parts: list[Printable] = [indent]
            for cell, column in zip(cells, widths, strict=False):
                parts += [cell, " " * (column - width(_unstyled(cell)) + 2)]
            self.line(*parts[:-1])  # Nothing follows the last cell.

    def fields(self, pairs: Iterable[tuple[str, Printable]]) -> None:
        """Labelled values, less the empty ones."""
        self.table([(Styled(label, "dim"), value) for label, value in pairs if _unstyled(value)], indent="  ")

    def next_commands(self, commands: Sequence[NextCommand]) -> None:
        if commands:
            self.heading("Next")
            rows = [(Styled(f"takeback {each.words}", "cyan"), Styled(each.purpose, "dim")) for each in commands]
            self.table(rows, indent="  ")

    def _write(self, text: str) -> None:
        encoding = self.stream.encoding or "utf-8"
        self.stream.write(text.encode(encoding, "backslashreplace").decode(encoding))

    def _render(self, part: Printable) -> str:
        if isinstance(part, Styled) and part.style and part.text and self._coloured:
            return f"\x1b[{_STYLE_CODES[part.style]}m{_unstyled(part)}\x1b[0m"
        return _unstyled(part)
