"""What an SQL statement did, in the form that the terminal and the review page both draw."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from takeback.type.v1.change_pb2 import Change
from takeback.type.v1.statement_pb2 import REPLAY_AT_APPLY, Cell, Statement, TableChange
from takeback_shared.contracts.rehearsals import ApplyOutlook, outlook_of
from takeback_shared.contracts.statements import describe_column, describe_entry, describe_no_change

MANY_STATEMENTS = 40
"""A rehearsal's entry with more than this is shown in a shorter form."""
_CREATED_TABLE = re.compile(r"created table (\S+)")
_PART_OF_A_TABLE = re.compile(
    r"added column (?P<of>\S+)\.\S+ |(?:created index|added constraint) \S+ (?:ON|on) (?P<on>\S+) "
)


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


def statement_title(change: Change, statement: Statement) -> str:
    return describe_entry(change.resource, change.path, statement, withdrawn=not change.HasField("new_entry"))


class RehearsedEntries:
    """Collects those that a diff adds, to say what their Apply will do."""

    def __init__(self) -> None:
        self._by_resource: dict[str, list[Statement]] = {}

    def add(self, change: Change, statement: Statement) -> None:
        if statement.HasField("rehearsal") and change.HasField("new_entry"):
            self._by_resource.setdefault(change.resource, []).append(statement)

    def outlooks(self) -> dict[str, ApplyOutlook]:
        return {resource: outlook_of(entries) for resource, entries in self._by_resource.items()}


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
        return [Remark(describe_no_change(statement))]
    return remarks


def details_of_new_tables(statement: Statement) -> set[str]:
    """Those of its schema changes that only say which columns, indexes and constraints a table is created with."""
    created = {found[1] for line in statement.schema_changes if (found := _CREATED_TABLE.match(line))}
    details = ((line, _PART_OF_A_TABLE.match(line)) for line in statement.schema_changes)
    return {line for line, found in details if found and (found["of"] or found["on"]) in created}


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
    if old.unknown or new.unknown:
        return ShownCell(new)
    # A cell without text is NULL, which is not the empty text.
    if old.HasField("text") == new.HasField("text") and old.text == new.text:
        return ShownCell(new)
    return ShownCell(new, was=old)
