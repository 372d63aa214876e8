"""One execution of a statement, from its sending to its answer."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from takeback.sandbox.v1.recording_pb2 import Record, RecordedRequest, RecordedRows
from takeback_sandbox.rehearsal.proxy import wire
from takeback_sandbox.rehearsal.proxy.wire import Field
from takeback_sandbox.rehearsal.recording.answers import (
    DATED_TYPES,
    INTEGER_TYPES,
    TEXT_TYPES,
    TIME_TYPES,
    UUID,
    RowSummer,
)
from takeback_sandbox.rehearsal.recording.shapes import Shape, shape_of

_RECORD_TYPES = (2249, 2287)
_IN_MEMORY_BYTES = 1 << 20
_COPY_RECORD_BYTES = 1 << 18


def spill_file(folder: Path) -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder))


@dataclass
class Prepared:
    sql: bytes
    shape: Shape
    types: list[int]
    fields: list[Field] | None = None
    """Known once the client has asked for them."""


class UserType(NamedTuple):
    """One that is not built in."""

    is_like_text: bool
    """Whether it is the same in binary."""
    has_members: bool


class Catalog(Protocol):
    seed_time: int

    def random_columns(self, table: int) -> Collection[int]:
        """The numbers of a table's columns whose default is left to chance."""

    def plain_columns(self, table: int) -> Collection[int]:
        """The numbers of a table's columns that only a client's own statement can fill from the clock."""

    def user_type(self, type_id: int) -> UserType: ...


class Run:
    def __init__(self, statement: Prepared, request: RecordedRequest, formats: list[int] | None) -> None:
        """`formats` are those of a Bind. Without one, the answer's description has them."""
        self.statement = statement
        self.shape = statement.shape
        self.request = request
        self.is_known = True
        self.is_in_script = False
        """Whether its request has other statements, with which it shares a transaction."""
        self.compares_rows = False
        self.is_answered = False
        self.is_complete = False
        """Whether the client has had all of its rows."""
        self.is_over = False
        """Whether the client can ask for no more."""
        self.started = time.monotonic()
        self.ended = 0.0
        """Set if that is known before its answer, which the server may hold back until a script has ended."""
        self.takes_copy_data = self.shape.copies_in
        self.copy_has_begun = False
        self.spill_folder: Path | None = None
        self._formats = formats
        self._copy_data: IO[bytes] | None = None
        self._rows: RowSummer | None = None
        self._types: list[int] = []
        self._compares_whole_rows = False

    @classmethod
    def unknown(cls) -> Run:
        """Of a statement or cursor that was made in SQL, and is used through the protocol."""
        run = cls(Prepared(b"", shape_of(b""), []), RecordedRequest(), formats=None)
        run.is_known = False
        return run

    def add_copy_data(self, data: bytes | None) -> None:
        """None ends it."""
        if data is None:
            self.takes_copy_data = False
            return
        if self._copy_data is None:
            assert self.spill_folder is not None
            self._copy_data = spill_file(self.spill_folder)
        self._copy_data.write(data)

    def add_row(self, message: bytes, catalog: Catalog) -> None:
        if not self.compares_rows:
            return
        if self._rows is not None and self._compares_whole_rows:
            self._rows.add_encoded(message[7:])
            return
        cells = wire.read_row(message)
        if self._rows is None:
            self._rows = self._choose_columns(len(cells), catalog)
        self._rows.add(cells, self._types)

    def add_copied_row(self, row: bytes) -> None:
        """It is compared whole, since `COPY` does not say what its columns are."""
        if self.compares_rows:
            self._rows = self._rows or RowSummer(RecordedRows(), binary=False)
            self._rows.add_encoded(row)

    def records(self) -> Iterator[Record]:
        request = self.request
        request.has_copy_data = self.shape.copies_in
        if self.compares_rows:
            if self._rows is not None:
                request.rows.CopyFrom(self._rows.result())
            request.rows.is_partial = not self.is_complete
        yield Record(request=request)
        if self._copy_data is not None:
            self._copy_data.seek(0)
            while data := self._copy_data.read(_COPY_RECORD_BYTES):
                yield Record(copy_data=data)
        if request.has_copy_data:
            yield Record(copy_data=b"")

    def close(self) -> None:
        if self._copy_data is not None:
            self._copy_data.close()
        self._copy_data = None

    def _choose_columns(self, width: int, catalog: Catalog) -> RowSummer:
        fields = self.statement.fields or [Field(0, 0, 0, False)] * width
        if self._formats is not None:
            fields = [each._replace(is_binary=wire.is_binary(self._formats, at)) for at, each in enumerate(fields)]
        # libpq, with which Apply asks, takes all columns in one format.
        binary = any(each.is_binary for each in fields)
        self.request.binary_results = binary and self._formats is not None
        columns = RecordedRows(seed_time=catalog.seed_time)
        for index, each in enumerate(fields):
            if binary and not _can_be_compared_in_binary(each, catalog):
                continue
            if each.type_id in TIME_TYPES:
                if each.type_id in DATED_TYPES and each.table and not self.shape.uses_clock:
                    columns.time_columns.append(index)
                    if each.column in catalog.plain_columns(each.table):
                        columns.plain_time_columns.append(index)
            elif self._is_left_to_chance(each, catalog):
                columns.assigned_columns.append(index)
            else:
                columns.compared_columns.append(index)
        self._types = [each.type_id for each in fields]
        self._compares_whole_rows = len(columns.compared_columns) == width
        return RowSummer(columns, binary=binary)

    def _is_left_to_chance(self, field: Field, catalog: Catalog) -> bool:
        if field.type_id in INTEGER_TYPES:
            return self.shape.uses_chance and not field.table
        if field.type_id == UUID or self.shape.uses_chance:
            return True
        if not field.table:
            return self.shape.uses_clock
        return field.column in catalog.random_columns(field.table)


def _can_be_compared_in_binary(field: Field, catalog: Catalog) -> bool:
    """An array or a record holds the ids of its members' types, which the real database has numbered otherwise."""
    if field.type_id >= wire.FIRST_USER_TYPE:
        found = catalog.user_type(field.type_id)
        return found.is_like_text or (field.is_binary and not found.has_members)
    return field.type_id in TEXT_TYPES or (field.is_binary and field.type_id not in _RECORD_TYPES)
