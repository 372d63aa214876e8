"""What an SQL statement did, in the form that the terminal and the review page both draw."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from takeback.type.v1.change_pb2 import Change
from takeback.type.v1.statement_pb2 import REPLAY_AT_APPLY, Cell, Statement, TableChange
from takeback_client.presentation.words import counted
from takeback_shared.contracts.statements import count_rows, describe_column


class ShownCell(NamedTuple):
    value: Cell
    was: Cell | None = None
    """Set if an update changed it."""


class ShownRow(NamedTuple):
    kind: Literal["inserted", "updated", "deleted"]
    cells: list[ShownCell]


class Remark(NamedTuple):
    text: str
    is_warning: bool = False


def parse_statement(stored: bytes) -> Statement:
    from google.protobuf.json_format import Parse  # It takes a while to import, and most diffs do without.

    return Parse(stored, Statement(), ignore_unknown_fields=True)


def statement_title(change: Change) -> str:
    number = change.path.decode().removesuffix(".json").lstrip("0")
    withdrawn = "" if change.HasField("new_entry") else ", withdrawn"
    return f"{change.resource}: statement {number}{withdrawn}"


def remarks_on(statement: Statement) -> list[Remark]:
    """All that it did apart from changing rows."""
    remarks = []
    if statement.side_effects:
        again = "Apply runs it again" if statement.replay == REPLAY_AT_APPLY else "it will not run again"
        reached = ", ".join(statement.side_effects)
        remarks.append(Remark(f"has reached {reached}, which cannot be undone; {again}", is_warning=True))
    remarks += map(Remark, statement.schema_changes)
    for column in statement.columns:
        remarks.append(Remark(describe_column(column), is_warning=column.value_count > 0 or column.incomplete))
    remarks += map(Remark, statement.notes)
    if not remarks and not statement.tables:
        return [Remark("changes nothing")]
    return remarks


def counts_in_words(table: TableChange) -> str:
    """Such as `2 rows inserted, 1 row deleted`."""
    counts = count_rows([table])._asdict()
    phrases = [f"{counted(number, 'row')} {kind}" for kind, number in counts.items() if number]
    unlisted = ", too many to list" if table.unlisted_row_count else ""
    return (", ".join(phrases) or "no rows") + unlisted


def rows_of(table: TableChange) -> Iterator[ShownRow]:
    for row in table.rows:
        if not row.HasField("old_row"):
            yield ShownRow("inserted", [ShownCell(cell) for cell in row.new_row.cells])
        elif not row.HasField("new_row"):
            yield ShownRow("deleted", [ShownCell(cell) for cell in row.old_row.cells])
        else:
            pairs = zip(row.old_row.cells, row.new_row.cells, strict=True)
            yield ShownRow("updated", [_updated_cell(old, new) for old, new in pairs])


def _updated_cell(old: Cell, new: Cell) -> ShownCell:
    # A cell without text is NULL, which is not the empty text.
    if old.HasField("text") == new.HasField("text") and old.text == new.text:
        return ShownCell(new)
    return ShownCell(new, was=old)
