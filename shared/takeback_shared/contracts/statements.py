"""Counts and words for what a journalled SQL statement did, so that a step's output and every review agree."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from takeback.type.v1.statement_pb2 import COMMIT_NEED_ALONE, ColumnChange, RehearsedStatement, Statement, TableChange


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
