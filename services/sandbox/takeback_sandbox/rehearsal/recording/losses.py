"""Counts what a table or column holds that is about to be lost, in the same way for the rehearsal and for Apply."""

from __future__ import annotations

from typing import NamedTuple

from takeback.sandbox.v1.recording_pb2 import RecordedLoss
from takeback.type.v1.statement_pb2 import ColumnChange
from takeback_sandbox.databases.postgres.columns import Conversion, Loss, measure
from takeback_sandbox.databases.postgres.connection import PostgresConnection, literal
from takeback_sandbox.databases.postgres.tables import PostgresTable, describe_tables


class Counted(NamedTuple):
    table: PostgresTable
    number: int | None
    """None if the role may not read them all, or the conversion cannot be tried beforehand."""
    checksum: str
    column: ColumnChange | None


def count_loss(connection: PostgresConnection, loss: RecordedLoss) -> Counted | None:
    """None if there is no such table, or no such column that holds values of its own. It needs a transaction."""
    oid = connection.value(f"SELECT pg_catalog.to_json(pg_catalog.to_regclass({literal(loss.table)})::oid::int8)")
    if oid is None:
        return None
    (table,) = describe_tables(connection, [oid])
    if not loss.column:
        return _count_rows(connection, table)
    conversion = None
    if loss.new_type:
        conversion = Conversion(table.name.partition(".")[2], loss.column, loss.new_type, loss.using)
    for change in measure(connection, [Loss(oid, loss.column, conversion)], [table]):
        return Counted(table, None if change.incomplete else change.value_count, change.checksum, change)
    return None


def _count_rows(connection: PostgresConnection, table: PostgresTable) -> Counted:
    if table.source is None or table.filtered:
        return Counted(table, None, "", None)
    hashes = f"coalesce(sum(('x' || left(md5({table.cells}::text), 15))::bit(60)::int8), 0)"
    number, checksum = connection.value(f"SELECT json_build_array(count(*), {hashes}) FROM {table.rows}")
    return Counted(table, number, f"{checksum:x}", None)
