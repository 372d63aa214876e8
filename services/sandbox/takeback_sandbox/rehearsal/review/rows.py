"""The counts and samples of each changed table."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from takeback.type.v1.statement_pb2 import Cell, Row, RowChange, TableChange
from takeback_sandbox.databases.engine import Column, LockTimeoutError
from takeback_sandbox.databases.postgres.connection import PostgresConnection, ServerError, array, literal
from takeback_sandbox.databases.postgres.tables import PostgresTable, describe_tables
from takeback_sandbox.databases.sql_lexer import quote_name
from takeback_sandbox.rehearsal.recording.shapes import Shape
from takeback_sandbox.rehearsal.review.decoding import SAMPLE_ROWS, RowChanges, Sample, Values, unquoted

LONGEST_CELL = 200
_IDS = "SELECT json_object_agg(name, to_regclass(name)::oid::int8) FROM unnest({names}::text[]) name"


class EarlierRows:
    """The log has no old values. So this holds a snapshot of the last checkpoint, and looks them up by key."""

    def __init__(self, connection: PostgresConnection) -> None:
        self._connection = connection
        self.renew()

    def renew(self) -> None:
        self.release()
        self._connection.script("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")

    def release(self) -> None:
        if self._connection.in_transaction:
            self._connection.script("ROLLBACK")

    def find(self, table: PostgresTable, key: Values) -> Values:
        """Empty if that row is newer than the snapshot, or the table has been rewritten since."""
        names = [column.name for column in table.columns]
        tests = [f"{quote_name(each.name)} = {literal(key.get(each.name) or '')}" for each in table.columns if each.key]
        if not tests or not self._connection.in_transaction:
            return {}
        query = f"SELECT (SELECT to_json({_short_cells(table)}) FROM {table.rows} AND {' AND '.join(tests)} LIMIT 1)"
        self._connection.script("SAVEPOINT looking")
        try:
            found = self._connection.value(query)
        except (ServerError, LockTimeoutError):  # Its key now has another type, or an open transaction has the table.
            found = None
        self._connection.script("ROLLBACK TO SAVEPOINT looking")
        return dict(zip(names, found or (), strict=False))

    def close(self) -> None:
        self._connection.close()


def first_rows(connection: PostgresConnection, table: PostgresTable) -> list[RowChange]:
    """As samples of deleted ones."""
    query = f"SELECT {_short_cells(table)} AS cells FROM {table.rows} LIMIT {SAMPLE_ROWS}"
    rows = connection.value(f"SELECT json_agg(cells) FROM ({query}) samples")
    return [RowChange(old_row=Row(cells=[Cell(text=_cut(text)) for text in row])) for row in rows or ()]


def current_tables(connection: PostgresConnection, names: Collection[str]) -> dict[str, PostgresTable]:
    """By quoted name. One that has since been dropped or renamed is left out."""
    ids = connection.value(_IDS.format(names=array(sorted(names)))) or {}
    by_id = {table.oid: table for table in describe_tables(connection, [oid for oid in ids.values() if oid])}
    return {name: by_id[oid] for name, oid in ids.items() if oid in by_id}


def table_changes(
    decoded: Iterable[RowChanges], tables: dict[str, PostgresTable], earlier: EarlierRows
) -> dict[str, TableChange]:
    """By name, with partitions under that of their table."""
    changes: dict[str, TableChange] = {}
    for each in decoded:
        if each.command == "TRUNCATE":
            continue
        table = tables.get(each.table)
        name = table.name if table else unquoted(each.table)
        columns = [column.name for column in table.columns] if table else list(each.samples[0].values)
        change = changes.setdefault(name, TableChange(table=name, columns=columns))
        samples = each.samples[: max(3 * SAMPLE_ROWS - len(change.rows), 0)]
        change.rows.extend(_row_change(each.command, sample, change.columns, table, earlier) for sample in samples)
        unlisted = each.number - len(samples)
        if each.command == "INSERT":
            change.unlisted_inserted_count += unlisted
        elif each.command == "UPDATE":
            change.unlisted_updated_count += unlisted
        else:
            change.unlisted_row_count += unlisted
    return changes


def mark_assigned_cells(change: TableChange, columns: Sequence[Column], shapes: Iterable[Shape]) -> None:
    """Those that a default or a statement has filled from the clock or by chance."""
    bare_name = change.table.partition(".")[2].lower()
    naming = [shape for shape in shapes if bare_name in shape.names and shape.is_about_rows]
    volatile = [shape for shape in naming if shape.uses_chance or shape.uses_clock]
    for index, column in enumerate(columns):
        name = column.name.lower()
        takes_default = column.generated and not any(name in shape.names for shape in naming if "into" in shape.names)
        is_computed = any(name in shape.names for shape in volatile)
        for row in change.rows:
            if not row.HasField("new_row"):
                continue
            cell = row.new_row.cells[index]
            if not row.HasField("old_row"):
                cell.assigned_at_apply = takes_default and not cell.text.isdigit() and cell.HasField("text")
            elif is_computed and not row.old_row.cells[index].unknown:
                cell.assigned_at_apply = cell.text != row.old_row.cells[index].text


def _row_change(
    command: str, sample: Sample, columns: Sequence[str], table: PostgresTable | None, earlier: EarlierRows
) -> RowChange:
    if command == "INSERT":
        return RowChange(new_row=_row(sample.values, columns))
    key = sample.old_key or sample.values
    old = earlier.find(table, key) if table else {}
    if command == "DELETE":
        return RowChange(old_row=_row(old | key, columns))
    # The log leaves out a long value that has stayed the same.
    return RowChange(old_row=_row(old | sample.old_key, columns), new_row=_row(old | sample.values, columns))


def _row(values: Values, columns: Sequence[str]) -> Row:
    return Row(cells=[Cell(text=_cut(values[name])) if name in values else Cell(unknown=True) for name in columns])


def _short_cells(table: PostgresTable) -> str:
    # For all but a boolean, `format` spells a value as the log does. A cast to text need not.
    cells = (
        f"CASE WHEN {name}::text IS NULL OR pg_typeof({name}) = 'bool'::regtype THEN {name}::text "
        f"ELSE left(format('%s', {name}), {LONGEST_CELL + 1}) END"
        for name in (quote_name(column.name) for column in table.columns)
    )
    return f"ARRAY[{', '.join(cells)}]::text[]"


def _cut(text: str | None) -> str | None:
    return text if text is None or len(text) <= LONGEST_CELL else f"{text[:LONGEST_CELL]}…"
