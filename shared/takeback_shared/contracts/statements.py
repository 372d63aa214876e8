"""Counts and words for what a journalled SQL statement did, so that a step's output and every review agree."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from takeback.type.v1.statement_pb2 import (
    COMMIT_NEED_ALONE,
    Cell,
    ColumnChange,
    RehearsedStatement,
    Statement,
    TableChange,
)
from takeback_shared.text import counted


class RowCounts(NamedTuple):
    inserted: int
    updated: int
    deleted: int
    """Includes the rows of a dropped or emptied table."""


def count_rows(tables: Iterable[TableChange]) -> RowCounts:
    inserted = 0
    updated = 0
    deleted = 0
    for table in tables:
        inserted += table.unlisted_inserted_count
        updated += table.unlisted_updated_count
        deleted += table.unlisted_row_count
        for row in table.rows:
            if not row.HasField("old_row"):
                inserted += 1
            elif not row.HasField("new_row"):
                deleted += 1
            else:
                updated += 1
    return RowCounts(inserted, updated, deleted)


def describe_entry(resource: str, name: bytes, statement: Statement, *, withdrawn: bool) -> str:
    """Such as `db: statement 3`. A rehearsal's has any number of statements, and is `db: entry 3`."""
    number = name.decode().removesuffix(".json").lstrip("0")
    noun = "entry" if statement.HasField("rehearsal") else "statement"
    return f"{resource}: {noun} {number}{', withdrawn' if withdrawn else ''}"


def describe_no_change(statement: Statement) -> str:
    """For one that lists none. A rehearsal does not observe everything, such as a sequence's value."""
    return "changes no row, and nothing in the schema" if statement.HasField("rehearsal") else "changes nothing"


def describe_counts(table: TableChange) -> str:
    """Such as `2 rows inserted, 1 row deleted`, or `100,000 rows updated, 5 shown`."""
    counts = count_rows([table])
    phrases = [f"{counted(number, 'row')} {kind}" for kind, number in counts._asdict().items() if number]
    if sum(counts) > len(table.rows):
        phrases.append(f"{len(table.rows):,} shown" if table.rows else "too many to list")
    if any(cell.unknown for row in table.rows if row.HasField("new_row") for cell in row.old_row.cells):
        phrases.append("some earlier values not read")
    return ", ".join(phrases) or "no rows"


def describe_cell(cell: Cell) -> str:
    if cell.unknown:
        return "(not read)"
    value = repr(cell.text) if cell.HasField("text") else "NULL"
    return f"{value} (assigned at Apply)" if cell.assigned_at_apply else value


def describe_column(change: ColumnChange) -> str:
    """Such as `public.items.price: 2 values changed, such as '9.99' to '10'`. Names are as the database has them."""
    noun = "value" if change.value_count == 1 else "values"
    verb = "lost" if change.dropped else "changed"
    text = f"{change.table}.{change.column}: {change.value_count:,} {noun} {verb}"
    if change.HasField("example"):
        example = change.example
        old = repr(example.old_text) if example.HasField("old_text") else "NULL"
        new = repr(example.new_text) if example.HasField("new_text") else "NULL"
        text += f", such as {old}"
        if not change.dropped:
            text += f" to {new}"
    if change.incomplete:
        text += ", and any in rows that could not be read"
    return text


def phases_of(entries: Iterable[Statement]) -> list[list[RehearsedStatement]]:
    """A rehearsal's statements that write, by the commit of Apply that each is part of."""
    phases: list[list[RehearsedStatement]] = [[]]
    for statement in (each for entry in entries for each in entry.rehearsal.statements if not each.is_query):
        if phases[-1] and (phases[-1][-1].commit or statement.commit == COMMIT_NEED_ALONE):
            phases.append([])
        phases[-1].append(statement)
    return phases


def needs_phases(entries: Iterable[Statement]) -> bool:
    """Whether they cannot be applied in one transaction with the plan's files."""
    first, *others = phases_of(entries)
    return bool(others) or any(statement.commit == COMMIT_NEED_ALONE for statement in first)
