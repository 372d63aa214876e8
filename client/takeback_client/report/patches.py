"""Reads a streamed patch into numbered lines and rows, keeping what fits on a page and counting the rest."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from takeback.checkpoint.v1.content_pb2 import ReadPatchResponse
from takeback.type.v1.change_pb2 import LAYOUT_STATEMENTS, Change
from takeback.type.v1.statement_pb2 import RehearsedStatement, Statement, TableChange
from takeback_client.checkpoints import by_change
from takeback_client.presentation.changes import change_path
from takeback_client.presentation.left_out import ChangeSorter, LeftOutGroup
from takeback_client.presentation.statements import (
    MANY_STATEMENTS,
    RehearsedEntries,
    Remark,
    ShownRow,
    parse_statement,
    remarks_on,
    rows_of,
    statement_title,
)
from takeback_client.values import as_text
from takeback_shared.contracts import rehearsals
from takeback_shared.contracts.statements import count_rows

# What a line, a cell, a rehearsed statement and a file cost on the page, beyond their text.
_LINE_BYTES = 60
_CELL_BYTES = 20
_STATEMENT_BYTES = 150
_FILE_BYTES = 400
_HUNK = re.compile(rb"@@ -(\d+)(?:,\d+)? \+(\d+)")
_SAID_BY_THE_HEADING = (b"diff --git ", b"index ", b"--- ", b"+++ ", b"new file mode 100644", b"deleted file mode ")


class PatchLine(NamedTuple):
    kind: Literal["add", "cut", "same", "hunk", "note", "sql"]
    text: str
    old: int | None = None
    """Its number in the old file."""
    new: int | None = None
    """Its number in the new file."""


class ShownTable(NamedTuple):
    change: TableChange
    rows: list[ShownRow]
    """Those that fit."""


class ShownRehearsal(NamedTuple):
    writes: list[RehearsedStatement]
    """Those that fit, as with `queries`."""
    kinds: str
    """Set if they are so many that they start folded."""
    queries: list[RehearsedStatement]
    about_queries: str


@dataclass
class FilePatch:
    """A file's changed lines, or a statement's own lines and what it did."""

    change: Change
    title: str = ""
    """Of a statement."""
    rehearsal: ShownRehearsal | None = None
    lines: list[PatchLine] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    tables: list[ShownTable] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    left_off: int = 0
    """How many lines and rows did not fit."""
    used_bytes: int = 0

    @property
    def path(self) -> bytes:
        return change_path(self.change)

    @property
    def is_statement(self) -> bool:
        return self.change.layout == LAYOUT_STATEMENTS

    @property
    def height(self) -> int:
        unfolded = len(self.rehearsal.writes) if self.rehearsal and not self.rehearsal.kinds else 0
        return len(self.lines) + unfolded + sum(len(table.rows) for table in self.tables)

    def take_room(self, cost: int, room: int) -> bool:
        """Returns whether the next line or row fits. If not, it is counted as left off."""
        if self.left_off or self.used_bytes + cost > room:
            self.left_off += 1
            return False
        self.used_bytes += cost
        return True


@dataclass
class Patch:
    files: list[FilePatch] = field(default_factory=list)
    change_count: int = 0
    added: int = 0
    removed: int = 0
    left_out: list[LeftOutGroup] = field(default_factory=list)
    paths: list[bytes] = field(default_factory=list)
    """Every changed path, shown or not."""
    outlooks: dict[str, rehearsals.ApplyOutlook] = field(default_factory=dict)
    """By rehearsed database."""

    @property
    def is_whole(self) -> bool:
        return len(self.files) == self.change_count and not any(file.left_off for file in self.files)


def read_patch(
    pieces: Iterable[ReadPatchResponse],
    room: int,
    *,
    include_ignored: bool,
    also_ignored: Container[bytes] = (),
) -> Patch:
    """Keeps about `room` bytes of lines and as many of headings. No file gets more than half of what is left.

    The pieces have structured statements. `also_ignored` has paths that git came to ignore only later.
    """
    patch = Patch()
    max_files = room // _FILE_BYTES
    sorter = ChangeSorter(include_ignored=include_ignored)
    rehearsed = RehearsedEntries()
    for change, text in by_change(pieces):
        file = FilePatch(change)
        patch.paths.append(file.path)
        if file.path in also_ignored:
            change.ignored = True
        if not sorter.add(change):
            continue
        listed = len(patch.files) < max_files
        share = room // 2 if listed else 0
        if file.is_statement:
            statement = parse_statement(text)
            rehearsed.add(change, statement)
            _fill_statement(file, statement, share)
        else:
            _fill_file(file, text, share)
        room -= file.used_bytes
        patch.change_count += 1
        patch.added += file.added
        patch.removed += file.removed
        if listed:
            patch.files.append(file)
    patch.left_out = sorter.left_out()
    patch.outlooks = rehearsed.outlooks()
    return patch


def _fill_file(file: FilePatch, text: bytes, room: int) -> None:
    for line in _file_lines(text.split(b"\n")[:-1]):
        if line.kind == "add":
            file.added += 1
        elif line.kind == "cut":
            file.removed += 1
        if file.take_room(len(line.text) + _LINE_BYTES, room):
            file.lines.append(line)


def _fill_statement(file: FilePatch, statement: Statement, room: int) -> None:
    """An updated row counts as one removed and one added, as a changed line does."""
    counts = count_rows(statement.tables)
    file.added = counts.inserted + counts.updated
    file.removed = counts.deleted + counts.updated
    file.title = statement_title(file.change, statement)
    file.remarks = remarks_on(statement)
    if statement.HasField("rehearsal"):
        _fill_rehearsal(file, statement, room)
    else:
        for text in statement.sql.strip().split("\n"):
            if file.take_room(len(text) + _LINE_BYTES, room):
                file.lines.append(PatchLine("sql", text))
    for table in statement.tables:
        rows = [row for row in rows_of(table) if file.take_room(_cost_of(row), room)]
        file.tables.append(ShownTable(table, rows))
    if file.rehearsal:  # They matter least, so they get what room is left.
        queries = (each for each in statement.rehearsal.statements if each.is_query)
        file.rehearsal.queries.extend(
            each for each in queries if file.take_room(each.ByteSize() + _STATEMENT_BYTES, room)
        )


def _fill_rehearsal(file: FilePatch, entry: Statement, room: int) -> None:
    writes = [each for each in entry.rehearsal.statements if not each.is_query]
    file.rehearsal = ShownRehearsal(
        writes=[each for each in writes if file.take_room(each.ByteSize() + _STATEMENT_BYTES, room)],
        kinds=rehearsals.describe_kinds(writes) if len(writes) > MANY_STATEMENTS else "",
        queries=[],
        about_queries=rehearsals.describe_queries(entry.rehearsal),
    )
    if entry.rehearsal.unlisted_count:
        file.remarks.insert(0, Remark(rehearsals.describe_unlisted(entry.rehearsal.unlisted_count), is_warning=True))


def _cost_of(row: ShownRow) -> int:
    texts = [cell.value.text for cell in row.cells]
    texts += [cell.was.text for cell in row.cells if cell.was is not None]
    return _LINE_BYTES + sum(len(text) + _CELL_BYTES for text in texts)


def _file_lines(lines: Iterable[bytes]) -> Iterator[PatchLine]:
    in_hunk = False
    old_number = 0
    new_number = 0
    for raw in lines:
        # A patch that git would refuse, such as one inside a `.git`, comes as comments. Apply may still write it.
        line = raw.removeprefix(b"# ")
        if hunk := _HUNK.match(line):
            in_hunk = True
            old_number = int(hunk[1])
            new_number = int(hunk[2])
            yield PatchLine("hunk", as_text(line))
        elif in_hunk and line.startswith(b"+"):
            yield PatchLine("add", as_text(line[1:]), new=new_number)
            new_number += 1
        elif in_hunk and line.startswith(b"-"):
            yield PatchLine("cut", as_text(line[1:]), old=old_number)
            old_number += 1
        elif in_hunk and line.startswith(b" "):
            yield PatchLine("same", as_text(line[1:]), old=old_number, new=new_number)
            old_number += 1
            new_number += 1
        elif line.startswith(_SAID_BY_THE_HEADING):
            in_hunk = False
        else:
            yield PatchLine("note", as_text(line))
