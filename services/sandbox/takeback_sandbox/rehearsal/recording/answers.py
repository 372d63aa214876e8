"""Sums up the rows that a statement returns, in the same way for the rehearsal and for Apply."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import blake2b

from takeback.sandbox.v1.recording_pb2 import RecordedRows, RecordedValue

UUID = 2950
INTEGER_TYPES = frozenset({20, 21, 23})
TEXT_TYPES = frozenset({19, 25, 114, 1042, 1043})
"""They are the same in binary."""
TIME_TYPES = frozenset({1082, 1083, 1114, 1184, 1266})
_DATE = 1082
_HOUR = 3_600_000_000
_YEAR_2000 = 946_684_800_000_000
DATED_TYPES = {1184: 0, 1114: 12 * _HOUR, _DATE: 36 * _HOUR}
"""Each with how far a value that is taken from the clock can seem to lie in the past, by its time zone."""
_MOST_ASSIGNED_VALUES = 100_000
_LONGEST_FIRST_ROW = 1000
_LENGTH = struct.Struct("!i")
_NULL = _LENGTH.pack(-1)

Cells = Sequence[bytes | None]


class RowSummer:
    def __init__(self, like: RecordedRows, *, binary: bool) -> None:
        """`like` says what becomes of each column."""
        self._compared = list(like.compared_columns)
        self._assigned = list(like.assigned_columns)
        self._times = list(like.time_columns)
        self._plain_times = list(like.plain_time_columns)
        self._binary = binary
        self._rows = RecordedRows(
            compared_columns=self._compared,
            assigned_columns=self._assigned,
            time_columns=self._times,
            plain_time_columns=self._plain_times,
            seed_time=like.seed_time,
        )
        self._digest = 0
        self._times_digest = 0
        self._plain_times_digest = 0
        self.count = 0

    @property
    def width(self) -> int:
        """How many cells a row must have."""
        return max([*self._compared, *self._assigned, *self._times, -1]) + 1

    def add(self, cells: Cells, types: Sequence[int]) -> None:
        compared = [cells[index] for index in self._compared]
        if self.count == 0 and sum(len(cell or b"") for cell in compared) <= _LONGEST_FIRST_ROW:
            self._rows.first_row.extend(self._value(cells[index], types[index]) for index in self._compared)
        if self._assigned:
            if len(self._rows.assigned_values) < _MOST_ASSIGNED_VALUES:
                self._rows.assigned_values.extend(self._value(cells[index], types[index]) for index in self._assigned)
            else:  # They can no longer be followed, so they have to be the same.
                compared += [cells[index] for index in self._assigned]
        encoded = _encode(compared)
        if self._times:
            times = [self._if_before_copy(cells[index], types[index]) for index in self._times]
            self._times_digest += _hash(encoded + _encode(times))
        if self._plain_times:
            self._plain_times_digest += _hash(encoded + _encode([cells[index] for index in self._plain_times]))
        self.add_encoded(encoded)

    def add_encoded(self, compared: bytes) -> None:
        """Quicker than `add`, for a row that is compared whole. It takes the cells as the protocol sends them."""
        self._digest += _hash(compared)
        self.count += 1

    def result(self) -> RecordedRows:
        self._rows.count = self.count
        self._rows.digest = self._digest % (1 << 64)
        self._rows.times_digest = self._times_digest % (1 << 64)
        self._rows.plain_times_digest = self._plain_times_digest % (1 << 64)
        return self._rows

    def _if_before_copy(self, cell: bytes | None, type_id: int) -> bytes | None:
        """Empty for a later time, which the plan may have taken from the clock."""
        if cell is None:
            return None
        time = _binary_time(cell, type_id) if self._binary else _text_time(cell)
        return cell if time is not None and time + DATED_TYPES.get(type_id, 0) < self._rows.seed_time else b""

    def _value(self, cell: bytes | None, type_id: int) -> RecordedValue:
        return RecordedValue(data=cell, binary=self._binary, type_id=type_id)


def _encode(cells: Cells) -> bytes:
    return b"".join([_NULL if cell is None else _LENGTH.pack(len(cell)) + cell for cell in cells])


def _hash(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest())


def _binary_time(cell: bytes, type_id: int) -> int:
    return _YEAR_2000 + int.from_bytes(cell, signed=True) * (24 * _HOUR if type_id == _DATE else 1)


def _text_time(cell: bytes) -> int | None:
    """None for infinity, and in another style than ISO."""
    try:
        time = datetime.fromisoformat(cell.decode())
    except ValueError:
        return None
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1e6)
