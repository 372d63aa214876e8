"""Chooses the columns by whose checksums a replay compares rows that are too many to list.

A column is left out if it would differ although the statement did the same: if Apply assigns its values, or if an
update does not write it, so that others may.
"""

from __future__ import annotations

from collections.abc import Sequence

from takeback.type.v1.statement_pb2 import RowDigest, Statement
from takeback_sandbox.databases.data_flow import REPEATS_A_KEY, DataFlow, bare_name
from takeback_sandbox.databases.engine import Column, DigestChooser
from takeback_sandbox.databases.generated_values import GeneratedValues


def as_recorded(entry: Statement) -> DigestChooser:
    """For a replay."""

    def digest_for(table: str, columns: Sequence[Column]) -> RowDigest:
        digests = (change.digest for change in entry.tables if change.table == table and change.HasField("digest"))
        recorded = next(digests, RowDigest())
        return RowDigest(
            old_columns=[column.name for column in columns if column.name in recorded.old_columns],
            new_columns=[column.name for column in columns if column.name in recorded.new_columns],
        )

    return digest_for


def choose_digest(
    flow: DataFlow, names: frozenset[str], generated_values: GeneratedValues, table: str, columns: Sequence[Column]
) -> RowDigest:
    """For a statement that runs for the first time, and that reaches these names."""
    unsettled = {column.name for column in columns if generated_values.may_differ(f"{table}.{column.name}", column)}
    sources = generated_values.column_names(names) | {name.lower() for name in unsettled}
    assigned = _assigned(flow, sources, table, columns)
    compared = [column.name for column in columns if not column.derived and column.name not in unsettled]
    old_columns = compared
    if bare_name(table) in flow.updated - flow.inserted - flow.deleted and any(column.key for column in columns):
        written = flow.columns(flow.targets, table, columns) | {column.name for column in columns if column.key}
        compared = [name for name in compared if name in written]
        # A trigger that stamps each row does so for the updates of others too.
        old_columns = [name for name in compared if name not in assigned or name.lower() in flow.set_columns]
    return RowDigest(
        old_columns=old_columns,
        new_columns=[name for name in compared if name not in assigned],
        assigned_columns=[column.name for column in columns if column.name in assigned],
    )


def _assigned(flow: DataFlow, sources: set[str], table: str, columns: Sequence[Column]) -> set[str]:
    """`sources` are the names of columns that hold generated values already."""
    words = sources | {f"row:{name}" for name in sources} | REPEATS_A_KEY
    # The defaults of one table's new rows can reach another table through a trigger, or through RETURNING.
    name = bare_name(table)
    if name in flow.inserted and len(flow.inserted) > 1:
        words |= flow.row_words | flow.returned
    elif sources:
        words |= {"new", "old"}
    assigned = flow.columns(flow.volatile | flow.fed_by(words), table, columns)
    is_named = name in flow.updated | flow.deleted
    may_insert = name in flow.inserted or (bool(flow.inserted) and not is_named)
    given = flow.columns(flow.targets, table, columns)
    defaulted = flow.columns(flow.defaulted, table, columns)
    for column in columns:
        if column.generated and (column.name in defaulted or (may_insert and column.name not in given)):
            assigned.add(column.name)
    if assigned:
        assigned.update(column.name for column in columns if column.derived)
    return assigned
