"""Finds the tables and columns whose values a decision has dropped or converted, and counts those values.

They are gone from the plan's server by then, so they are counted on another, at the checkpoint before.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from takeback.sandbox.v1.recording_pb2 import RecordedLoss
from takeback.type.v1.statement_pb2 import ColumnChange, TableChange
from takeback_sandbox.databases.postgres.catalog import CatalogRow
from takeback_sandbox.databases.postgres.columns import Conversion, conversions
from takeback_sandbox.databases.postgres.connection import PostgresConnection, literal
from takeback_sandbox.databases.schema import SchemaObject
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql, quote_name
from takeback_sandbox.rehearsal.recording.file import requests_in
from takeback_sandbox.rehearsal.recording.losses import count_loss
from takeback_sandbox.rehearsal.recording.shapes import shape_of
from takeback_sandbox.rehearsal.review.rows import first_rows

Listing = Mapping[str, CatalogRow]
_COLUMN_TYPE = """
SELECT pg_catalog.to_json(pg_catalog.format_type(atttypid, atttypmod)) FROM pg_catalog.pg_attribute
WHERE attrelid = {table} AND attnum = {number}
"""
_NAME = """
SELECT pg_catalog.to_json(pg_catalog.format('%I.%I', nspname, relname))
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE c.oid = {table}
"""


@dataclass(frozen=True)
class Suspect:
    """A table or column that may have lost values."""

    table: int
    column: str = ""
    number: int = 0
    new_type: str = ""
    """Set if it is still there."""
    conversion: Conversion | None = None


@dataclass
class Losses:
    recorded: list[RecordedLoss] = field(default_factory=list)
    columns: dict[tuple[str, str], ColumnChange] = field(default_factory=dict)
    tables: dict[str, TableChange] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def find_suspects(
    connection: PostgresConnection, before: Listing, after: Listing, emptied: Collection[str], recording: Path
) -> list[Suspect]:
    """`emptied` has the names of the tables that were truncated."""
    suspects = []
    rewritten = set()
    for identity, old in before.items():
        new = after.get(identity)
        if not old.storage or (new is not None and new.storage == old.storage):
            continue
        if new is None or old.schema_object.name in emptied or new.schema_object.name in emptied:
            suspects.append(Suspect(int(identity[1:])))
        else:
            rewritten.add(identity)
    whole = {f"r{suspect.table}" for suspect in suspects}
    written_conversions = list(_conversions_in(recording)) if rewritten else []
    for identity, old in before.items():
        column = old.schema_object
        if column.kind != "column" or column.parent in whole or not _holds_rows(before.get(column.parent)):
            continue
        table, number = map(int, identity[1:].split("."))
        if identity not in after:
            suspects.append(Suspect(table, _own_name(column, before)))
        elif column.parent in rewritten:
            new_column = after[identity].schema_object
            names = (_own_name(column, before), _own_name(new_column, after))
            conversion = _last_conversion(written_conversions, names, _table_names(column.parent, before, after))
            if conversion or new_column.fingerprint != column.fingerprint:
                new_type = connection.value(_COLUMN_TYPE.format(table=table, number=number))
                suspects.append(Suspect(table, names[0], number, new_type, conversion))
    return suspects


def count_losses(connection: PostgresConnection, suspects: Iterable[Suspect], touched: Collection[str]) -> Losses:
    """`connection` is in a transaction at the checkpoint before. The plan has changed the `touched` tables before."""
    losses = Losses()
    for suspect in suspects:
        loss = _as_loss(connection, suspect)
        counted = count_loss(connection, loss) if loss else None
        if loss is None or counted is None:
            continue
        name = counted.table.name
        if counted.number is not None:
            loss.count = counted.number
            loss.checksum = "" if name in touched else counted.checksum
        losses.recorded.append(loss)
        if counted.column is not None:
            _add_column(losses, counted.column)
        elif counted.number is None:
            losses.notes.append(f"removed the rows of {name}, which this role cannot count")
        elif counted.number:
            columns = [column.name for column in counted.table.columns]
            change = losses.tables.setdefault(name, TableChange(table=name, columns=columns))
            samples = [] if change.rows else first_rows(connection, counted.table)
            change.rows.extend(samples)
            change.unlisted_row_count += counted.number - len(samples)
    return losses


def _as_loss(connection: PostgresConnection, suspect: Suspect) -> RecordedLoss | None:
    loss = RecordedLoss(table=connection.value(_NAME.format(table=suspect.table)), column=suspect.column)
    if not suspect.new_type:
        return loss
    old_type = connection.value(_COLUMN_TYPE.format(table=suspect.table, number=suspect.number))
    if suspect.conversion is None and old_type == suspect.new_type:
        return None
    loss.new_type = suspect.new_type
    loss.using = suspect.conversion.using if suspect.conversion else quote_name(suspect.column)
    if not connection.value(f"SELECT pg_catalog.to_json(pg_catalog.to_regtype({literal(loss.new_type)}) IS NOT NULL)"):
        # The same decision has made the type, most often an enum. A value that keeps its text is unchanged.
        loss.new_type = "text"
        loss.using = _without_cast(loss.using, suspect.new_type.rpartition(".")[2])
    return loss


def _without_cast(expression: str, type_name: str) -> str:
    sql = ParsedSql(expression, Dialect.POSTGRESQL)
    for token in reversed(sql.tokens):
        if token.text == type_name.strip('"'):
            return f"{expression[: token.start]}text{expression[token.end :]}"
    return expression


def _add_column(losses: Losses, change: ColumnChange) -> None:
    change.ClearField("checksum")
    total = losses.columns.setdefault((change.table, change.column), change)
    if total is not change:
        total.value_count += change.value_count
        total.incomplete |= change.incomplete


def _holds_rows(table: CatalogRow | None) -> bool:
    return table is not None and bool(table.storage)


def _own_name(column: SchemaObject, listing: Listing) -> str:
    return column.name.removeprefix(f"{listing[column.parent].schema_object.name}.")


def _table_names(identity: str, before: Listing, after: Listing) -> set[str]:
    """Empty for a partition, which a statement converts under another name."""
    table = after[identity].schema_object
    if "partition " in table.detail:
        return set()
    return {each.name.partition(".")[2] for each in (before[identity].schema_object, table)}


def _last_conversion(written: list[Conversion], columns: Collection[str], tables: Collection[str]) -> Conversion | None:
    fitting = [each for each in written if each.column in columns and (not tables or each.table in tables)]
    return fitting[-1] if fitting else None


def _conversions_in(recording: Path) -> Iterator[Conversion]:
    for request in requests_in(recording):
        if shape_of(request.sql).start[0] == "alter":
            yield from conversions(ParsedSql(request.sql.decode(errors="replace"), Dialect.POSTGRESQL))
