"""Counts the values that `ALTER TABLE … DROP COLUMN` is about to lose."""

from __future__ import annotations

import apsw
from blake3 import blake3

from takeback.type.v1.statement_pb2 import ColumnChange
from takeback_sandbox.databases.engine import EXAMPLE_LENGTH
from takeback_sandbox.databases.sql_lexer import ParsedSql, fold_case
from takeback_sandbox.databases.sqlite.tables import find_table


def dropped_columns(connection: apsw.Connection, sql: ParsedSql) -> list[ColumnChange]:
    if not sql.starts_with("alter", "table"):
        return []
    parts, after = sql.dotted_name(2)
    if sql.at(after) != "drop" or sql.at(after + 1) == "constraint":
        return []
    table = find_table(connection, parts)
    if table is None or table.kind != "table":
        return []
    names = [fold_case(column.name) for column in table.columns]
    name = fold_case(sql.tokens[-1].text)
    if name not in names:
        return []
    index = names.index(name)
    # A generated column holds nothing that the others do not.
    if table.columns[index].derived:
        return []
    change = ColumnChange(table=table.name, column=table.columns[index].name, dropped=True)
    checksum = 0
    for values in table.read(connection):
        if (value := values[index]) is None:
            continue
        if not change.value_count:
            change.example.old_text = value[:EXAMPLE_LENGTH]
        change.value_count += 1
        checksum += int.from_bytes(blake3(value.encode()).digest(8))
    change.checksum = f"{checksum:x}"
    return [change]
