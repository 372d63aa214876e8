"""Lists a recording's statements for the review."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from takeback.sandbox.v1.recording_pb2 import RecordedRequest, RecordedTransaction
from takeback.type.v1.statement_pb2 import Cell, Rehearsal, RehearsedStatement, TableLock
from takeback_sandbox.rehearsal.recording.file import read_records
from takeback_sandbox.rehearsal.recording.shapes import Role, Shape, shape_of
from takeback_sandbox.rehearsal.recording.values import readable

_MOST_LISTED = 10_000
_MOST_PARAMETERS = 20
_LONGEST_ROW_STATEMENT = 4000
_LONGEST_STATEMENT = 100_000
_MODES = {
    "RowExclusiveLock": "ROW EXCLUSIVE",
    "ShareUpdateExclusiveLock": "SHARE UPDATE EXCLUSIVE",
    "ShareLock": "SHARE",
    "ShareRowExclusiveLock": "SHARE ROW EXCLUSIVE",
    "ExclusiveLock": "EXCLUSIVE",
    "AccessExclusiveLock": "ACCESS EXCLUSIVE",
}
# No event trigger sees these, so their tables are found by name.
_MODE_BY_COMMAND = {"truncate": "ACCESS EXCLUSIVE", "cluster": "ACCESS EXCLUSIVE", "reindex": "SHARE"}


class StatementLister:
    def __init__(self, real_tables: Mapping[int, str], written: Collection[str], functions: Collection[str]) -> None:
        """`real_tables` has the names of those that the real database has too. `written` had rows changed."""
        self._real_tables = real_tables
        self._written = written
        self._functions = functions
        self._listing = Rehearsal()
        self._by_shape: dict[str, RehearsedStatement] = {}
        """Those of the present phase."""
        self.shapes: dict[str, Shape] = {}
        """Of the statements that write."""
        self.acted_on: set[Shape] = set()
        """Those that returned columns which are left to chance, before a write."""
        self._returned_chance: set[Shape] = set()
        self.rolls_back = False
        """Whether any goes back to a savepoint."""

    def list(self, recording: Path) -> Rehearsal:
        for transaction, request, is_last in _requests(recording):
            if not request.error_code or is_last:
                self._add(transaction, request, is_last)
        return self._listing

    def _add(self, transaction: RecordedTransaction, request: RecordedRequest, is_last: bool) -> None:
        shape = shape_of(request.sql)
        ends_phase = is_last and bool(transaction.commit)
        if shape.start[0] in ("savepoint", "release") and not ends_phase:
            return
        is_query = self._only_reads(shape, request) and not ends_phase
        if not is_query and len(self.shapes) < _MOST_LISTED:
            self.shapes[shape.text] = shape
        if not is_query:
            self.acted_on |= self._returned_chance
            self._returned_chance.clear()
        if request.rows.assigned_values and len(self.acted_on) < _MOST_LISTED:
            self._returned_chance.add(shape)
        self.rolls_back |= shape.start[0] == "rollback"
        key = "rollback to" if shape.role is Role.SAVEPOINT else shape.text
        listed = None if ends_phase else self._by_shape.get(key)
        if listed is None:
            starts_phase = not self._by_shape and not is_query
            if len(self._listing.statements) >= _MOST_LISTED and not (ends_phase or starts_phase):
                self._listing.unlisted_count += 1
                return
            listed = self._list(shape, request, is_query)
            if shape.is_about_rows or shape.role is not Role.WRITE or shape.start[0] == "call":
                self._by_shape[key] = listed
        listed.times += 1
        listed.duration.FromMicroseconds(listed.duration.ToMicroseconds() + request.microseconds)
        if (count := request.tag.rpartition(" ")[2]).isdigit():
            listed.row_count += int(count)
        if ends_phase:
            listed.commit = transaction.commit
            self._by_shape.clear()

    def _only_reads(self, shape: Shape, request: RecordedRequest) -> bool:
        if shape.role is Role.WRITE or request.prepare:
            return False
        return shape.names.isdisjoint(self._functions) and not any(name.startswith("lo_") for name in shape.names)

    def _list(self, shape: Shape, request: RecordedRequest, is_query: bool) -> RehearsedStatement:
        text = b";\n".join(filter(None, [request.prepare, request.sql])).decode(errors="replace")
        text = text.strip().removesuffix(";")
        longest = _LONGEST_ROW_STATEMENT if shape.is_about_rows else _LONGEST_STATEMENT
        return self._listing.statements.add(
            sql=text if len(text) <= longest else f"{text[:longest]}…",
            parameters=[Cell(text=readable(each)) for each in request.parameters[:_MOST_PARAMETERS]],
            locks=[TableLock(table=table, mode=mode) for table, mode in sorted(self._locks(shape, request).items())],
            is_query=is_query,
            assigned_at_apply=not is_query and _takes_new_values(shape),
        )

    def _locks(self, shape: Shape, request: RecordedRequest) -> dict[str, str]:
        first = shape.start[0]
        if first == "lock" and "access share" not in shape.text and "row share" not in shape.text:
            mode = shape.text.partition(" in ")[2].partition(" mode")[0].upper() or "ACCESS EXCLUSIVE"
            return dict.fromkeys(self._named_in(shape), mode)
        if first in _MODE_BY_COMMAND:
            mode = "SHARE UPDATE EXCLUSIVE" if "concurrently" in shape.names else _MODE_BY_COMMAND[first]
            return dict.fromkeys(self._named_in(shape), mode)
        locks = {}
        if shape.role is Role.WRITE and (shape.is_about_rows or first == "do"):
            locks = {table: "ROW EXCLUSIVE" for table in self._named_in(shape) if table in self._written}
        for oid, mode in request.locks.items():
            if oid in self._real_tables:
                locks[self._real_tables[oid]] = _MODES[mode]
        return locks

    def _named_in(self, shape: Shape) -> Iterator[str]:
        return (table for table in self._real_tables.values() if table.partition(".")[2].lower() in shape.names)


def _takes_new_values(shape: Shape) -> bool:
    """A definition that calls such a function, as a default does, only takes values if its table has rows already."""
    if shape.start[0] == "create" and "select" not in shape.names:
        return False
    return shape.uses_chance or shape.uses_clock


def _requests(recording: Path) -> Iterator[tuple[RecordedTransaction, RecordedRequest, bool]]:
    """Each with its transaction, and whether it is that one's last."""
    transaction = RecordedTransaction()
    held = None
    for record in read_records(recording):
        kind = record.WhichOneof("kind")
        if kind in ("transaction", "request") and held is not None:
            yield transaction, held, kind == "transaction"
            held = None
        if kind == "transaction":
            transaction = record.transaction
        elif kind == "request":
            held = record.request
    if held is not None:
        yield transaction, held, True
