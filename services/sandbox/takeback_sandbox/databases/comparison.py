"""Decides whether a statement that ran again did what its journal entry says."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from takeback.type.v1.statement_pb2 import Cell, ColumnChange, RowChange, Statement, TableChange
from takeback_sandbox.databases import frozen_times
from takeback_sandbox.databases.data_flow import DataFlow, bare_name
from takeback_sandbox.databases.engine import Observation, Summary, TableRows, Values
from takeback_sandbox.databases.generated_values import GeneratedValues, is_fresh
from takeback_sandbox.databases.output import brief, count
from takeback_sandbox.databases.sql_lexer import ParsedSql
from takeback_shared.contracts.statements import count_rows


def difference(
    sql: ParsedSql, entry: Statement, seen: Observation, generated_values: GeneratedValues, position: int
) -> str | None:
    """The first difference, as a phrase that follows the statement. `generated_values` learns the live values."""
    schema_lines = seen.schema.lines
    # Release 0.1.0 recorded nothing that went with a table, so there is nothing to hold its statements to.
    if seen.schema.dropped_with_parent.isdisjoint(entry.schema_changes):
        schema_lines = [line for line in schema_lines if line not in seen.schema.dropped_with_parent]
    schema = (frozen_times.timeless(sql, entry.schema_changes), frozen_times.timeless(sql, schema_lines))
    for recorded, found in (schema, (entry.notes, seen.notes)):
        if extra := Counter(found) - Counter(recorded):
            return f"would now also have {brief(min(extra), 200)}"
        if missing := Counter(recorded) - Counter(found):
            return f"would no longer have {brief(min(missing), 200)}"
    if problem := _shape_difference(entry.tables, seen.tables):
        return problem
    if problem := _column_difference(entry.columns, seen.columns, generated_values):
        return problem
    generated_values.learn_schema(position, seen.schema)
    tables = list(zip(entry.tables, seen.tables, strict=True))
    listed = [(_with_changes_of_others(sql, change, table), table) for change, table in tables if not table.summary]
    sides = [
        _RowMatcher(change, table, is_new, generated_values, position)
        for is_new in (False, True)
        for change, table in listed
    ]
    # A row may carry a value that a later table generated, so each side goes as far as it can, in rounds.
    while sum(side.advance() for side in sides):
        pass
    if problem := next((side.problem() for side in sides if side.waiting), None):
        return problem
    for place, checksum in sorted(entry.key_checksums.items()):
        if generated_values.key_checksum(place) != checksum:
            return f"may refer to new keys of {brief(place)}, which are now others; look them up with a subquery"
    for change, table in tables:
        if table.summary:
            generated_values.learn_unlisted(position, table.name, change.digest.assigned_columns, table.summary.keys)
    return None


def _with_changes_of_others(sql: ParsedSql, recorded: TableChange, found: TableRows) -> TableChange:
    """The recorded rows, with the present values of the cells that an update leaves alone.

    Only a primary key can tell that a row with other values is still the same row.
    """
    keys = [index for index, column in enumerate(found.columns) if column.key]
    updates = {tuple(old[index] for index in keys): (old, new) for old, new in found.rows if old and new}
    if not keys or not updates:
        return recorded
    flow = DataFlow(sql)
    unwritten = [index for index, column in enumerate(found.columns) if column.name.lower() not in flow.set_columns]
    is_target = bare_name(found.name) in flow.updated
    result = TableChange()
    result.CopyFrom(recorded)
    for row in result.rows:
        was = row.old_row.cells
        becomes = row.new_row.cells
        if not was or not becomes or any(was[index].assigned_at_apply for index in keys):
            continue
        if not (update := updates.get(tuple(_text(was[index]) for index in keys))):
            continue
        old, new = update
        for index in unwritten:
            if was[index].assigned_at_apply or _text(was[index]) == old[index]:
                continue
            if _text(was[index]) == _text(becomes[index]) and old[index] == new[index]:
                was[index].CopyFrom(Cell(text=old[index]))
                becomes[index].CopyFrom(was[index])
            elif is_target and is_fresh(becomes[index]):  # A trigger stamps the row, as it did for the others.
                was[index].CopyFrom(Cell(text=old[index]))
    return result


def _column_difference(
    recorded: Sequence[ColumnChange], found: Sequence[ColumnChange], generated_values: GeneratedValues
) -> str | None:
    if not recorded:  # Release 0.1.0 recorded none, so there is nothing to hold its statements to.
        return None
    reviewed = {(change.table, change.column): change for change in recorded}
    for change in found:
        place = f"{change.table}.{change.column}"
        # Until the commit nobody else can write to a column that the plan added.
        if place in generated_values.added_columns:
            continue
        was = reviewed.get((change.table, change.column), ColumnChange())
        verb = "lose" if change.dropped else "change"
        if change.value_count != was.value_count:
            return f"would now {verb} {count(change.value_count, 'value')} of {brief(place)}, not {was.value_count:,}"
        if was.checksum and change.checksum != was.checksum:
            return f"would now {verb} other values of {brief(place)}"
        if change.incomplete and not was.incomplete:
            return f"would now {verb} values of {brief(place)} that cannot be read"
    return None


def _shape_difference(recorded: Sequence[TableChange], found: Sequence[TableRows]) -> str | None:
    before = Counter[str]()
    now = Counter[str]()
    for change in recorded:
        before[change.table] += sum(count_rows([change]))
    for table in found:
        now[table.name] += sum(table.summary.counts) if table.summary else len(table.rows) + table.unlisted_count
    for name in sorted(before | now):
        if before[name] != now[name]:
            return f"would now change {count(now[name], 'row')} of {brief(name)}, not {before[name]:,}"
    if [change.table for change in recorded] != [table.name for table in found]:
        return "would now change other rows"
    for change, table in zip(recorded, found, strict=True):
        if list(change.columns) != [column.name for column in table.columns]:
            return f"changes {brief(table.name)}, which now has other columns"
        if change.HasField("digest") != bool(table.summary):
            return f"would now change other rows of {brief(table.name)}"
        if table.summary:
            if problem := _summary_difference(change, table.summary):
                return problem
            continue
        kinds = Counter((_has_side(row, False), _has_side(row, True)) for row in change.rows)
        if extra := Counter((old is not None, new is not None) for old, new in table.rows) - kinds:
            verb = {(False, True): "insert", (True, True): "update", (True, False): "delete"}[min(extra)]
            return f"would now {verb} a row of {brief(table.name)} that it did not {verb} before"
        if kinds.total() != len(table.rows) or change.unlisted_checksum not in ("", table.unlisted_checksum):
            return f"would now remove other rows of {brief(table.name)}"
    return None


def _summary_difference(recorded: TableChange, found: Summary) -> str | None:
    table = brief(recorded.table)
    for verb, was, now in zip(("insert", "update", "delete"), count_rows([recorded]), found.counts, strict=True):
        if was != now:
            return f"would now {verb} {count(now, 'row')} of {table}, not {was:,}"
    digest = recorded.digest
    if digest.old_checksum != found.digest.old_checksum:
        return f"would now change other rows of {table} (by the checksum of {brief(', '.join(digest.old_columns))})"
    if digest.new_checksum != found.digest.new_checksum:
        return f"would now write other rows of {table} (by the checksum of {brief(', '.join(digest.new_columns))})"
    return None


class _RowMatcher:
    """One table's rows as they were before the statement, or after it. Their order plays no part."""

    def __init__(
        self, recorded: TableChange, found: TableRows, is_new: bool, generated_values: GeneratedValues, position: int
    ) -> None:
        self._table = found
        self._is_new = is_new
        self._generated_values = generated_values
        self._position = position
        rows = (row.new_row if is_new else row.old_row for row in recorded.rows if _has_side(row, is_new))
        self.waiting: deque[list[Cell]] = deque(list(row.cells) for row in rows)
        loose = {
            index
            for cells in self.waiting
            for index, cell in enumerate(cells)
            if cell.assigned_at_apply and (not cell.source or cell.source.startswith(f"{position}:"))
        }
        self._firm = [index for index in range(len(found.columns)) if index not in loose]
        self._candidates: defaultdict[Values, deque[Values]] = defaultdict(deque)
        for old, new in found.rows:
            values = new if is_new else old
            if values is not None:
                self._candidates[tuple(values[index] for index in self._firm)].append(values)

    def advance(self) -> int:
        """Pairs recorded rows with found ones until one has no match, and returns how many it paired."""
        paired = 0
        while self.waiting:
            cells = self.waiting[0]
            candidates = self._candidates[tuple(self._expected(cells[index]) for index in self._firm)]
            match = next((values for values in candidates if not self._misfits(cells, values)), None)
            if match is None:
                break
            candidates.remove(match)
            for column, cell, live in zip(self._table.columns, self.waiting.popleft(), match, strict=True):
                if cell.assigned_at_apply and live is not None:
                    self._generated_values.learn(self._position, f"{self._table.name}.{column.name}", cell, live)
            paired += 1
        return paired

    def problem(self) -> str:
        cells = self.waiting[0]
        columns = self._table.columns
        start = f"would now {'write' if self._is_new else 'change'} other rows of {brief(self._table.name)}"
        others = [values for candidates in self._candidates.values() for values in candidates]
        nearest = min(others, key=lambda values: len(self._misfits(cells, values)))
        index = self._misfits(cells, nearest)[0]
        found = _show(nearest[index])
        expected = _show(self._expected(cells[index]))
        advice = "; look a generated key up with a subquery" if cells[index].source else ""
        return f"{start} ({brief(columns[index].name)} is {found}, not {expected}{advice})"

    def _expected(self, cell: Cell) -> str | None:
        if cell.source:
            return self._generated_values.live_key(cell)
        return _text(cell)

    def _misfits(self, cells: list[Cell], values: Values) -> list[int]:
        own = {cell.text: live for cell, live in zip(cells, values, strict=True) if is_fresh(cell)}
        return [index for index, cell in enumerate(cells) if not self._fits(cell, values[index], own)]

    def _fits(self, cell: Cell, live: str | None, own: dict[str, str | None]) -> bool:
        """`own` is what the same row generated, which `generated_values` learns only once the row has its match."""
        if not cell.assigned_at_apply:
            return live == self._expected(cell)
        if live is None:
            return False
        if is_fresh(cell):
            return True
        if cell.source:
            return live == (self._generated_values.live_key(cell) or own.get(cell.text))
        return self._generated_values.is_copy(cell, live, own)


def _has_side(row: RowChange, is_new: bool) -> bool:
    return row.HasField("new_row") if is_new else row.HasField("old_row")


def _text(cell: Cell) -> str | None:
    return cell.text if cell.HasField("text") else None


def _show(value: str | None) -> str:
    return "NULL" if value is None else f"'{brief(value, 60)}'"
