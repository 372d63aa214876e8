"""Sums up the rows that a statement returns, in the same way for the rehearsal and for Apply."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from hashlib import blake2b

from takeback.sandbox.v1.recording_pb2 import RecordedRows, RecordedValue
from takeback_sandbox.databases.output import brief

UUID = 2950
INTEGER_TYPES = frozenset({20, 21, 23})
TEXT_TYPES = frozenset({19, 25, 114, 1042, 1043})
"""They are the same in binary."""
TIME_TYPES = frozenset({1082, 1083, 1114, 1184, 1266})
_MOST_ASSIGNED_VALUES = 100_000
_LONGEST_FIRST_ROW = 1000
_LENGTH = struct.Struct("!i")
_NULL = _LENGTH.pack(-1)

Cells = Sequence[bytes | None]


class RowSummer:
    def __init__(self, compared: Sequence[int], assigned: Sequence[int], *, binary: bool) -> None:
        self._compared = compared
        self._assigned = assigned
        self._binary = binary
        self._rows = RecordedRows(compared_columns=compared, assigned_columns=assigned)
        self._digest = 0
        self.count = 0

    def add(self, cells: Cells, types: Sequence[int]) -> None:
        compared = [cells[index] for index in self._compared]
        if self.count == 0 and sum(len(cell or b"") for cell in compared) <= _LONGEST_FIRST_ROW:
            self._rows.first_row.extend(self._value(cells[index], types[index]) for index in self._compared)
        if self._assigned:
            if len(self._rows.assigned_values) < _MOST_ASSIGNED_VALUES:
                self._rows.assigned_values.extend(self._value(cells[index], types[index]) for index in self._assigned)
            else:  # They can no longer be followed, so they have to be the same.
                compared += [cells[index] for index in self._assigned]
        self.add_encoded(b"".join([_NULL if cell is None else _LENGTH.pack(len(cell)) + cell for cell in compared]))

    def add_encoded(self, compared: bytes) -> None:
        """For a row after the first, if it has no assigned column: the compared cells, as the protocol sends them."""
        self._digest += int.from_bytes(blake2b(compared, digest_size=8).digest())
        self.count += 1

    def result(self) -> RecordedRows:
        self._rows.count = self.count
        self._rows.digest = self._digest % (1 << 64)
        return self._rows

    def _value(self, cell: bytes | None, type_id: int) -> RecordedValue:
        return RecordedValue(data=cell, binary=self._binary, type_id=type_id)


def integer_in(value: RecordedValue) -> int | None:
    """The number that a binary value is, or may be if its type is not known."""
    may_be_integer = value.type_id in INTEGER_TYPES or not value.type_id
    if value.binary and may_be_integer and len(value.data) in (2, 4, 8):
        return int.from_bytes(value.data, signed=True)
    return None


def readable(value: RecordedValue) -> str | None:
    if not value.HasField("data"):
        return None
    text = value.data[:400].decode(errors="replace")
    if value.binary and not (text.isprintable() and "\ufffd" not in text):
        number = integer_in(value)
        return f"\\x{value.data[:50].hex()}" if number is None else str(number)
    return brief(text, 100)
