"""Puts together a decision's journal entry, and the header of its recording."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from takeback.sandbox.v1.recording_pb2 import RecordingHeader, SequenceRange
from takeback.type.v1.statement_pb2 import Statement, TableChange
from takeback_sandbox.databases.postgres.connection import PostgresConnection, array
from takeback_sandbox.databases.postgres.tables import PostgresTable
from takeback_sandbox.databases.schema import describe
from takeback_sandbox.rehearsal.recording.schema import dropped_objects
from takeback_sandbox.rehearsal.recording.sequences import Position
from takeback_sandbox.rehearsal.recording.shapes import Shape
from takeback_sandbox.rehearsal.review import warnings
from takeback_sandbox.rehearsal.review.decoding import RowChanges, unquoted
from takeback_sandbox.rehearsal.review.losses import Listing, Losses, count_losses, find_suspects
from takeback_sandbox.rehearsal.review.rows import EarlierRows, current_tables, mark_assigned_cells, table_changes
from takeback_sandbox.rehearsal.review.statements import StatementLister
from takeback_shared.ids import new_id

_TRIGGER_CATCHES_ERRORS = """
SELECT to_json(EXISTS (
  SELECT FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
  WHERE tgrelid = ANY ({tables}) AND prosrc ~* 'exception[[:space:]]+when'))
"""


@dataclass(frozen=True)
class Committed:
    """What was committed between two checkpoints."""

    recording: Path
    """Without its header."""
    rows: Sequence[RowChanges]
    schema_before: Listing
    schema_after: Listing
    sequences_before: Mapping[int, Position]
    sequences_after: Mapping[int, Position]


@dataclass(frozen=True)
class Past:
    """The plan as it was at the first of those checkpoints."""

    highest_real_table: int
    rows: EarlierRows
    entries: Callable[[], Iterable[Statement]]
    connect: Callable[[], AbstractContextManager[PostgresConnection]]
    """Starts a throwaway server in that state, and opens a transaction on it."""


def make_entry(connection: PostgresConnection, committed: Committed, past: Past) -> tuple[Statement, RecordingHeader]:
    before = committed.schema_before
    after = committed.schema_after
    tables = current_tables(connection, {each.table for each in committed.rows})
    changes = table_changes(committed.rows, tables, past.rows)
    functions = {_bare(row.schema_object.name) for row in after.values() if row.schema_object.kind == "function"}
    lister = StatementLister(_real_tables(before, past.highest_real_table), changes, functions)
    rehearsal = lister.list(committed.recording)
    _mark_assigned(changes, tables.values(), lister.shapes.values())
    losses = _losses(connection, committed, past)
    for name, lost in losses.tables.items():
        _add_lost_rows(changes, name, lost)
    entry = Statement(
        sql="".join(f"{each.sql};\n" for each in rehearsal.statements if not each.is_query).strip(),
        tables=[changes[name] for name in sorted(changes)],
        columns=[losses.columns[place] for place in sorted(losses.columns)],
        notes=losses.notes,
        rehearsal=rehearsal,
    )
    if lister.acted_on and warnings.was_given_chance(lister.acted_on, chain([entry], past.entries())):
        entry.rehearsal.warnings.append(warnings.MADE_FROM_CHANCE)
    if warnings.loads_fixtures(lister.shapes.values()):
        entry.rehearsal.warnings.append(warnings.FIXTURES)
    header = RecordingHeader(recording_id=new_id(), sequences=_moved_sequences(committed), losses=losses.recorded)
    if after is not before:
        objects = [{identity: row.schema_object for identity, row in each.items()} for each in (before, after)]
        entry.schema_changes.extend(describe(*objects).lines)
        header.dropped.extend(dropped_objects(before, after))
        header.changes_schema = True
    # A server's counters also have the rows of a subtransaction that was rolled back.
    may_catch_errors = any(
        not shape.names.isdisjoint({"exception", "call", *functions}) for shape in lister.shapes.values()
    )
    if committed.rows and not may_catch_errors:
        ids = array([str(table.oid) for table in tables.values()])
        may_catch_errors = connection.value(_TRIGGER_CATCHES_ERRORS.format(tables=ids))
    if not (lister.rolls_back or may_catch_errors):
        header.updated_count = sum(each.number for each in committed.rows if each.command == "UPDATE")
        header.deleted_count = sum(each.number for each in committed.rows if each.command == "DELETE")
    return entry, header


def _bare(name: str) -> str:
    return name.partition(".")[2].lower()


def _real_tables(listing: Listing, highest: int) -> dict[int, str]:
    kinds = ("table", "view", "materialized view")
    tables = {int(key[1:]): row.schema_object.name for key, row in listing.items() if row.schema_object.kind in kinds}
    return {oid: name for oid, name in tables.items() if oid <= highest}


def _mark_assigned(changes: dict[str, TableChange], tables: Iterable[PostgresTable], shapes: Collection[Shape]) -> None:
    for table in tables:
        change = changes.get(table.name)
        if change is not None and list(change.columns) == [column.name for column in table.columns]:
            mark_assigned_cells(change, table.columns, shapes)


def _losses(connection: PostgresConnection, committed: Committed, past: Past) -> Losses:
    if committed.schema_after is committed.schema_before:
        return Losses()
    emptied = {unquoted(each.table) for each in committed.rows if each.command == "TRUNCATE"}
    suspects = find_suspects(connection, committed.schema_before, committed.schema_after, emptied, committed.recording)
    if not suspects:
        return Losses()
    touched = set()
    for entry in past.entries():
        touched |= {table.table for table in entry.tables}
        touched |= {".".join(word.split(".")[:2]) for line in entry.schema_changes for word in line.split()}
    with past.connect() as earlier:
        return count_losses(earlier, suspects, touched)


def _add_lost_rows(changes: dict[str, TableChange], name: str, lost: TableChange) -> None:
    change = changes.setdefault(name, lost)
    if change is lost:
        return
    change.unlisted_row_count += lost.unlisted_row_count
    if change.columns == lost.columns:
        change.rows.extend(lost.rows)
    else:
        change.unlisted_row_count += len(lost.rows)


def _moved_sequences(committed: Committed) -> Iterable[SequenceRange]:
    for oid, now in committed.sequences_after.items():
        earlier = committed.sequences_before.get(oid)
        if earlier is not None and earlier.value != now.value:
            yield SequenceRange(name=earlier.name, before=earlier.value, after=now.value)
