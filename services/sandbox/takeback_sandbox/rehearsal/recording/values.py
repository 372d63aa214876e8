"""Reads a recorded value, in whichever form a client sent it: for the review, and for the ids that it may hold."""

from __future__ import annotations

import math
import re
import struct
import uuid
from collections.abc import Iterator
from decimal import Decimal

from takeback.sandbox.v1.recording_pb2 import RecordedValue
from takeback_sandbox.databases.output import brief
from takeback_sandbox.rehearsal.recording.answers import INTEGER_TYPES, TEXT_TYPES, UUID

LONGEST_MEMBER = 4 + 255
"""The most bytes of a field that `integers_in_members` reads, with its length."""
_UNKNOWN = 0
_BOOLEAN = 16
_BYTEA = 17
_FLOAT_TYPES = (700, 701)
_NUMERIC = 1700
_NUMBER_TYPES = frozenset({*INTEGER_TYPES, *_FLOAT_TYPES, _NUMERIC})
_NUMERIC_HEADER = struct.Struct("!HhHH")
_NEGATIVE = 0x4000
_MOST_NUMERIC_WORDS = 25
_JSONB_VERSION = b"\x01"
# Not part of a name, a date, a time or an address.
_NUMBER = re.compile(rb"(?<![\w$.])(?<!\d:)(-?\d{1,19}(?:\.\d+)?(?:[eE]\+?\d\d?)?)(?!\w|\.\d|[-:]\d)")
_NOT_IN_TEXT = re.compile("[\0-\x08\x0e-\x1f\ufffd]")
_MEMBER_LENGTH = re.compile(rb"\0\0\0([^\0])")
_LONG_TEXT = re.compile(rb"[^\0-\x08\x0e-\x1f]{256,}")

Number = int | float | Decimal


def readable(value: RecordedValue) -> str | None:
    if not value.HasField("data"):
        return None
    data = value.data
    if value.binary and value.type_id == _BOOLEAN:
        return "t" if any(data) else "f"
    if value.binary and value.type_id == UUID and len(data) == 16:
        return str(uuid.UUID(bytes=data))
    if _is_text(value):
        return brief(data[:400].removeprefix(_JSONB_VERSION).decode(errors="replace"), 100)
    numbers = list(_as_numbers(data, value.type_id))
    return brief(str(numbers[0]), 100) if numbers else f"\\x{data[:50].hex()}"


def integers_in(value: RecordedValue) -> Iterator[int]:
    """All that it holds, or may hold if its type is not known."""
    if _is_text(value):
        yield from integers_in_text(value.data)
    if value.binary:
        yield from _whole(_as_numbers(value.data, value.type_id))
    if _may_have_members(value):
        yield from integers_in_members(value.data)
        for text in _LONG_TEXT.findall(value.data):
            yield from integers_in_text(text)


def integers_in_text(text: bytes) -> Iterator[int]:
    """Also those that are written as `3.0` or `1.2E7`."""
    return _whole(int(found) if found.isdigit() else Decimal(found.decode()) for found in _NUMBER.findall(text))


def integers_in_members(data: bytes) -> Iterator[int]:
    """In binary, each field of an array, a record or a row of `COPY` has its length before it."""
    for length in _MEMBER_LENGTH.finditer(data):
        member = data[length.end() : length.end() + ord(length[1])]
        yield from _whole(_as_numbers(member, _UNKNOWN))
        if _looks_like_text(member):
            yield from integers_in_text(member)


def _is_text(value: RecordedValue) -> bool:
    if not value.binary or value.type_id in TEXT_TYPES:
        return True
    return value.type_id not in _NUMBER_TYPES and _looks_like_text(value.data)


def _may_have_members(value: RecordedValue) -> bool:
    """An array or a record starts with a small count, and a range with a byte of flags and a small length."""
    starts_with_small_number = b"\0\0\0" in value.data[:4]
    return value.binary and value.type_id != _BYTEA and len(value.data) > 8 and starts_with_small_number


def _looks_like_text(data: bytes) -> bool:
    return not _NOT_IN_TEXT.search(data.removeprefix(_JSONB_VERSION).decode(errors="replace"))


def _as_numbers(data: bytes, type_id: int) -> Iterator[Number]:
    """One for each type that these bytes can have."""
    if type_id in (_UNKNOWN, *INTEGER_TYPES) and len(data) in (2, 4, 8):
        yield int.from_bytes(data, signed=True)
    if type_id in (_UNKNOWN, *_FLOAT_TYPES) and len(data) in (4, 8):
        yield from struct.unpack("!f" if len(data) == 4 else "!d", data)
    if type_id in (_UNKNOWN, _NUMERIC) and len(data) >= _NUMERIC_HEADER.size:
        yield from _as_numeric(data)


def _as_numeric(data: bytes) -> Iterator[Decimal]:
    """Its words are digits to the base 10,000, and `weight` is the power of the first."""
    count, weight, sign, _ = _NUMERIC_HEADER.unpack_from(data)
    is_well_formed = len(data) == _NUMERIC_HEADER.size + 2 * count and sign in (0, _NEGATIVE)
    if is_well_formed and max(count, abs(weight)) <= _MOST_NUMERIC_WORDS:
        digits = "".join(f"{word:04}" for word in struct.unpack_from(f"!{count}H", data, _NUMERIC_HEADER.size))
        number = Decimal(f"{'-' if sign else ''}0{digits}e{4 * (weight + 1 - count)}")
        yield Decimal(f"{number.normalize():f}")


def _whole(numbers: Iterator[Number]) -> Iterator[int]:
    return (int(number) for number in numbers if math.isfinite(number) and number == int(number))
