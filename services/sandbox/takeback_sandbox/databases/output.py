"""What a statement returned, kept within bounds, and its forms for people and for checks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from takeback.type.v1.statement_pb2 import Cell, QueryResult, Row, Statement, TableChange
from takeback_shared.contracts.statements import count_rows, describe_column

MAX_ROWS = 1000
MAX_BYTES = 512 << 10
_MAX_CELL = 2000
_MAX_PADDING = 40
_MAX_LINES = 50
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass
class ReturnedRows:
    columns: Sequence[str] = ()
    rows: list[list[str | None]] = field(default_factory=list)
    row_count: int = 0
    truncated: bool = False
    notices: list[str] = field(default_factory=list)
    _size: int = 0

    @property
    def is_full(self) -> bool:
        return len(self.rows) >= MAX_ROWS or self._size > MAX_BYTES

    def add(self, values: Iterable[str | None]) -> None:
        """Counts a row, and reads its values only if there is room for them."""
        self.row_count += 1
        if self.is_full:
            self.truncated = True
            return
        row: list[str | None] = []
        for value in values:
            room = max(20, min(_MAX_CELL, MAX_BYTES - self._size))
            if value is not None and len(value) > room:
                row.append(f"{value[:room]}…")
                self.truncated = True
            else:
                row.append(value)
            self._size += max(len(escape_controls(row[-1] or "").encode()), _MAX_PADDING) + 3
        self.rows.append(row)

    def add_notice(self, text: str) -> None:
        if len(self.notices) < _MAX_LINES:
            self.notices.append(brief(text, _MAX_CELL // 2))

    def to_proto(self) -> QueryResult:
        rows = [Row(cells=[Cell(text=value) for value in row]) for row in self.rows]
        return QueryResult(columns=self.columns, rows=rows, truncated=self.row_count > len(rows))


def escape_controls(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def brief(text: str, length: int = 80) -> str:
    """Text from a statement or a row, fit for a message."""
    text = escape_controls(" ".join(text[: length * 4].split()))
    return text if len(text) <= length else f"{text[:length]}…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def render(result: ReturnedRows, effect: Statement, hints: Sequence[str]) -> bytes:
    """The `sql` tool's output: notices, the rows returned, then what changed."""
    lines = list(result.notices)
    if result.columns:
        lines += _table(result)
    columns = map(describe_column, effect.columns)
    if changes := [*effect.schema_changes, *columns, *map(_summary, effect.tables), *effect.notes]:
        lines += [brief(line, 300) for line in changes[:_MAX_LINES]]
        if len(changes) > _MAX_LINES:
            lines.append(f"… and {count(len(changes) - _MAX_LINES, 'more change')}")
    elif not result.columns and not effect.side_effects:
        lines.append("Nothing changed.")
    return "\n".join([*lines, *hints, ""]).encode()


def _table(result: ReturnedRows) -> list[str]:
    cells = [["NULL" if value is None else escape_controls(value) for value in row] for row in result.rows]
    cells.insert(0, [brief(name) for name in result.columns])
    widths = [min(max(map(len, column)), _MAX_PADDING) for column in zip(*cells, strict=True)]
    lines = [" | ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    lines.insert(1, "-+-".join("-" * width for width in widths))
    shown = f", the first {len(result.rows):,} shown" if result.row_count > len(result.rows) else ""
    return [*lines, f"({count(result.row_count, 'row')}{shown})"]


def _summary(table: TableChange) -> str:
    counts = count_rows([table])._asdict()
    return f"{table.table}: " + ", ".join(f"{count(number, 'row')} {verb}" for verb, number in counts.items() if number)
