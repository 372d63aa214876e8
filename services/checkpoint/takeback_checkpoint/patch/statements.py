"""A change to a database's journal, as `#` lines that `git apply` passes over."""

from __future__ import annotations

import re
from collections.abc import Iterator

from google.protobuf import json_format

from takeback.type.v1.statement_pb2 import REPLAY_AT_APPLY, Cell, Row, Statement
from takeback_shared.contracts.statements import describe_column

# The start of a line of SQL that could be taken for a row or a remark.
_LIKE_A_MARK = re.compile(r"^(?=[-+*!|] )", re.MULTILINE)


def statement_text(resource: str, name: bytes, data: bytes, *, withdrawn: bool) -> Iterator[bytes]:
    statement = json_format.Parse(data, Statement(), ignore_unknown_fields=True)
    number = name.decode().removesuffix(".json").lstrip("0")
    yield _line("", f"{resource}: statement {number}{', withdrawn' if withdrawn else ''}")
    yield _line("  ", _LIKE_A_MARK.sub("| ", statement.sql.strip()))
    if statement.side_effects:
        again = "Apply runs it again" if statement.replay == REPLAY_AT_APPLY else "it will not run again"
        yield _line("  ! ", f"has reached {', '.join(statement.side_effects)}, which cannot be undone; {again}")
    elif not (statement.tables or statement.schema_changes or statement.columns or statement.notes):
        yield _line("  * ", "changes nothing")
    for change in (*statement.schema_changes, *map(describe_column, statement.columns), *statement.notes):
        yield _line("  * ", change)
    for table in statement.tables:
        yield _line("  ", f"{table.table} ({', '.join(table.columns)})")
        if table.unlisted_row_count:
            yield _line("  - ", f"{table.unlisted_row_count:,} rows, not listed")
        for row in table.rows:
            if row.HasField("old_row"):
                yield _line("  - ", _row(row.old_row))
            if row.HasField("new_row"):
                yield _line("  + ", _row(row.new_row))


def _line(lead: str, text: str) -> bytes:
    return "".join(f"# {lead}{line}\n" for line in text.split("\n")).encode()


def _row(row: Row) -> str:
    return ", ".join(_cell(cell) for cell in row.cells)


def _cell(cell: Cell) -> str:
    value = repr(cell.text) if cell.HasField("text") else "NULL"
    return f"{value} (assigned at Apply)" if cell.assigned_at_apply else value
