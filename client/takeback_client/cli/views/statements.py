"""An SQL statement, with the rows that it changed as tables."""

from __future__ import annotations

from takeback.type.v1.change_pb2 import Change
from takeback.type.v1.statement_pb2 import Statement
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.rehearsals import show_rehearsed
from takeback_client.presentation.statements import (
    MANY_STATEMENTS,
    ShownCell,
    ShownRow,
    details_of_new_tables,
    remarks_on,
    rows_of,
    statement_title,
)
from takeback_client.presentation.text import Printable, Styled
from takeback_shared.contracts.statements import describe_cell, describe_counts

_SIGNS = {"inserted": Styled("+", "green"), "updated": Styled("~", "yellow"), "deleted": Styled("-", "red")}


def show_statement(screen: Screen, change: Change, statement: Statement) -> None:
    screen.line(Styled(statement_title(change, statement), "bold"))
    if statement.HasField("rehearsal"):
        show_rehearsed(screen, statement.rehearsal)
    else:
        screen.block(statement.sql.strip(), indent="  | ")
    is_long = statement.HasField("rehearsal") and len(statement.schema_changes) > MANY_STATEMENTS
    folded = details_of_new_tables(statement) if is_long else set()
    for remark in remarks_on(statement):
        if remark.text not in folded:
            screen.line("  ", Styled(f"! {remark.text}", "yellow") if remark.is_warning else f"* {remark.text}")
    if folded:
        rest = f"and the new tables' {len(folded):,} columns, indexes and constraints, which a piped diff lists"
        screen.line("  ", Styled(f"* {rest}", "dim"))
    for table in statement.tables:
        screen.line("  ", Styled(table.table, "cyan"), f": {describe_counts(table)}")
        if table.rows:
            names: list[Printable] = [" ", *(Styled(column, "dim") for column in table.columns)]
            screen.table([names, *map(_row, rows_of(table))], indent="  ")


def _row(row: ShownRow) -> list[Printable]:
    sign = _SIGNS[row.kind]
    cells: list[Printable] = [sign]
    for cell in row.cells:
        is_changed = row.kind != "updated" or cell.was is not None
        cells.append(_cell(cell, sign.style if is_changed else ""))
    return cells


def _cell(cell: ShownCell, style: str) -> Styled:
    before = "" if cell.was is None else f"{describe_cell(cell.was)} → "
    return Styled(before + describe_cell(cell.value), "dim" if cell.value.unknown else style)
