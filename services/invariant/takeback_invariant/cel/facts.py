"""Turns changes and statements into what an expression sees. No I/O."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.invariant.v1.facts_pb2 import ChangeFacts, EntryFacts, StatementFacts, TotalFacts
from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, ENTRY_KIND_FOLDER, ENTRY_KIND_SYMLINK, Change, Entry
from takeback.type.v1.statement_pb2 import Statement
from takeback_invariant.cel.rehearsed import rehearsed_facts
from takeback_shared.contracts.statements import count_rows
from takeback_shared.paths import path_to_text


def change_facts(change: Change) -> ChangeFacts:
    existed = change.HasField("old_entry")
    exists = change.HasField("new_entry")
    return ChangeFacts(
        resource=change.resource,
        path=path_to_text(change.path),
        added=not existed,
        removed=not exists,
        modified=existed and exists,
        before=_entry_facts(change.old_entry) if existed else None,
        after=_entry_facts(change.new_entry) if exists else None,
        ignored=change.ignored,
    )


def statement_facts(resource: str, statement: Statement) -> list[StatementFacts]:
    """Those of one entry in a database's journal."""
    if statement.HasField("rehearsal"):
        return rehearsed_facts(resource, statement)
    rows = count_rows(statement.tables)
    facts = StatementFacts(
        resource=resource,
        sql=statement.sql,
        tables=[table.table for table in statement.tables],
        inserted_rows=rows.inserted,
        updated_rows=rows.updated,
        deleted_rows=rows.deleted,
        schema_changes=statement.schema_changes,
        notes=statement.notes,
    )
    return [facts]


def count_changes(total: TotalFacts, changes: Sequence[Change]) -> None:
    total.paths += len(changes)
    for change in changes:
        if not change.HasField("old_entry"):
            total.added += 1
        elif not change.HasField("new_entry"):
            total.removed += 1
        else:
            total.modified += 1
        total.growth += change.new_entry.size - change.old_entry.size


def count_statement(total: TotalFacts, statement: Statement) -> None:
    rows = count_rows(statement.tables)
    total.inserted_rows += rows.inserted
    total.updated_rows += rows.updated
    total.deleted_rows += rows.deleted


def _entry_facts(entry: Entry) -> EntryFacts:
    return EntryFacts(
        is_file=entry.kind == ENTRY_KIND_FILE,
        is_folder=entry.kind == ENTRY_KIND_FOLDER,
        is_symlink=entry.kind == ENTRY_KIND_SYMLINK,
        size=entry.size,
        mode=f"{entry.mode:04o}",
        executable=entry.kind == ENTRY_KIND_FILE and bool(entry.mode & 0o111),
        link_target=path_to_text(entry.link_target),
    )
