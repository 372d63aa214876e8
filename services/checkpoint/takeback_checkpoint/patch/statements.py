"""A change to a database's journal, as `#` lines that `git apply` passes over."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from google.protobuf import json_format

from takeback.type.v1.statement_pb2 import REPLAY_AT_APPLY, Rehearsal, Row, Statement, TableChange
from takeback_shared.contracts import rehearsals
from takeback_shared.contracts.statements import (
    count_rows,
    describe_cell,
    describe_column,
    describe_counts,
    describe_entry,
    describe_no_change,
)

# The start of a line of SQL that could be taken for a row or a remark.
_LIKE_A_MARK = re.compile(r"^(?=[-+~*!|>] )", re.MULTILINE)


def parse_statement(data: bytes) -> Statement:
    return json_format.Parse(data, Statement(), ignore_unknown_fields=True)


def statement_text(resource: str, name: bytes, statement: Statement, *, withdrawn: bool) -> Iterator[bytes]:
    yield _line("", describe_entry(resource, name, statement, withdrawn=withdrawn))
    if statement.HasField("rehearsal"):
        yield from _rehearsed(statement.rehearsal)
    else:
        yield _sql(statement.sql)
    if statement.side_effects:
        again = "Apply runs it again" if statement.replay == REPLAY_AT_APPLY else "it will not run again"
        yield _line("  ! ", f"has reached {', '.join(statement.side_effects)}, which cannot be undone; {again}")
    elif not (statement.tables or statement.schema_changes or statement.columns or statement.notes):
        yield _line("  * ", describe_no_change(statement))
    for change in (*statement.schema_changes, *map(describe_column, statement.columns), *statement.notes):
        yield _line("  * ", change)
    for table in statement.tables:
        yield from _table(table)


def outlook_text(resource: str, entries: Sequence[Statement]) -> Iterator[bytes]:
    """What follows the last of a rehearsal's entries."""
    outlook = rehearsals.outlook_of(entries)
    yield _line("", f"Apply to {resource}: {outlook.totals}")
    for text in (*outlook.warnings, *outlook.losses):
        yield _line("  ! ", text)
    for lock in outlook.locks:
        yield _line("  ! " if lock.stops_traffic else "  * ", f"lock on {rehearsals.describe_lock(lock)}")
    if outlook.unlisted_count:
        yield _line("  ! ", rehearsals.LEAVES_OUT_UNLISTED)
    if outlook.phases:
        yield _line("  ! ", rehearsals.NOT_ATOMIC)
    for number, phase in enumerate(outlook.phases, 1):
        yield _line("  * ", f"phase {number}: {phase}")


def _rehearsed(rehearsal: Rehearsal) -> Iterator[bytes]:
    for statement in rehearsal.statements:
        if not statement.is_query:
            yield _sql(statement.sql)
            yield _line("  > ", "; ".join([rehearsals.time_taken(statement), *rehearsals.facts_about(statement)]))
    if queries := rehearsals.describe_queries(rehearsal):
        yield _line("  * ", f"and {queries}")
    if rehearsal.unlisted_count:
        yield _line("  ! ", rehearsals.describe_unlisted(rehearsal.unlisted_count))


def _table(table: TableChange) -> Iterator[bytes]:
    yield _line("  ", f"{table.table} ({', '.join(table.columns)})")
    counts = count_rows([table])
    if not table.rows:
        for mark, number in zip("+~-", counts, strict=True):
            if number:
                yield _line(f"  {mark} ", f"{number:,} rows, not listed")
    elif sum(counts) > len(table.rows):
        yield _line("  * ", describe_counts(table))
    for row in table.rows:
        if row.HasField("new_row") and row.old_row.cells and all(cell.unknown for cell in row.old_row.cells):
            yield _line("  ~ ", _row(row.new_row))
            continue
        if row.HasField("old_row"):
            yield _line("  - ", _row(row.old_row))
        if row.HasField("new_row"):
            yield _line("  + ", _row(row.new_row))


def _sql(text: str) -> bytes:
    return _line("  ", _LIKE_A_MARK.sub("| ", text.strip()))


def _line(lead: str, text: str) -> bytes:
    return "".join(f"# {lead}{line}\n" for line in text.split("\n")).encode()


def _row(row: Row) -> str:
    return ", ".join(map(describe_cell, row.cells))
