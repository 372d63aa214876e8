"""An SQL statement, with the rows that it changed as tables."""

from __future__ import annotations

from takeback.type.v1.statement_pb2 import Cell, Statement
from takeback_client.cli.screen import Screen
from takeback_client.presentation.statements import ShownCell, ShownRow, counts_in_words, remarks_on, rows_of
from takeback_client.presentation.text import Printable, Styled

_SIGNS = {"inserted": Styled("+", "green"), "updated": Styled("~", "yellow"), "deleted": Styled("-", "red")}


def show_statement(screen: Screen, statement: Statement) -> None:
    screen.block(statement.sql.strip(), indent="  | ")
    for remark in remarks_on(statement):
        screen.line("  ", Styled(f"! {remark.text}", "yellow") if remark.is_warning else f"* {remark.text}")
    for table in statement.tables:
        screen.line("  ", Styled(table.table, "cyan"), f": {counts_in_words(table)}")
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
    before = "" if cell.was is None else f"{_value(cell.was)} → "
    return Styled(before + _value(cell.value), style)


def _value(cell: Cell) -> str:
    value = repr(cell.text) if cell.HasField("text") else "NULL"
    return f"{value} (assigned at Apply)" if cell.assigned_at_apply else value
