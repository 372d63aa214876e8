"""The messages of PostgreSQL's protocol, version 3, as far as a recording needs them."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from takeback.sandbox.v1.recording_pb2 import RecordedValue

LARGEST_MESSAGE_BYTES = 256 << 20
FIRST_USER_TYPE = 16384
_INT16 = struct.Struct("!H")
_INT32 = struct.Struct("!i")
_FIELD = struct.Struct("!IhIhih")


class ProtocolError(Exception):
    """A message cannot be followed. Carries the cause, as a phrase."""


class Field(NamedTuple):
    """A column of an answer."""

    table: int
    column: int
    type_id: int
    is_binary: bool


class Bind(NamedTuple):
    portal: bytes
    statement: bytes
    parameters: list[RecordedValue]
    result_formats: list[int]


class MessageBuffer:
    """Takes bytes as they come, and gives out whole messages."""

    def __init__(self) -> None:
        self._data = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Each message has its kind at 0, and its body from 5 on."""
        buffer = self._data
        buffer += data
        start = 0
        while len(buffer) - start >= 5:
            (length,) = _INT32.unpack_from(buffer, start + 1)
            if not 4 <= length <= LARGEST_MESSAGE_BYTES:
                raise ProtocolError(f"a statement or a row may have {LARGEST_MESSAGE_BYTES >> 20} MiB at most")
            end = start + 1 + length
            if end > len(buffer):
                break
            yield bytes(buffer[start:end])
            start = end
        del buffer[:start]


class _Reader:
    def __init__(self, message: bytes) -> None:
        self._message = message
        self._at = 5

    def text(self) -> bytes:
        end = self._message.find(b"\0", self._at)
        if end < 0:
            raise ProtocolError("a message ends too soon")
        found = self._take(end - self._at)
        self._at += 1
        return found

    def unpack(self, layout: struct.Struct) -> tuple[int, ...]:
        return layout.unpack(self._take(layout.size))

    def count(self) -> int:
        return self.unpack(_INT16)[0]

    def numbers(self, layout: struct.Struct) -> list[int]:
        return [self.unpack(layout)[0] for _ in range(self.count())]

    def cells(self) -> list[bytes | None]:
        lengths = (self.unpack(_INT32)[0] for _ in range(self.count()))
        return [None if length < 0 else self._take(length) for length in lengths]

    def _take(self, size: int) -> bytes:
        taken = self._message[self._at : self._at + size]
        if len(taken) < size:
            raise ProtocolError("a message ends too soon")
        self._at += size
        return taken


def first_text(message: bytes) -> bytes:
    return _Reader(message).text()


def read_parse(message: bytes) -> tuple[bytes, bytes, list[int]]:
    """The statement's name, its text and its parameters' types."""
    reader = _Reader(message)
    return reader.text(), reader.text(), reader.numbers(_INT32)


def read_bind(message: bytes) -> Bind:
    reader = _Reader(message)
    portal = reader.text()
    statement = reader.text()
    formats = reader.numbers(_INT16)
    parameters = [RecordedValue(data=cell, binary=is_binary(formats, at)) for at, cell in enumerate(reader.cells())]
    return Bind(portal, statement, parameters, reader.numbers(_INT16))


def is_binary(formats: list[int], index: int) -> bool:
    """One format stands for all."""
    return any(formats if len(formats) == 1 else formats[index : index + 1])


def read_fields(message: bytes) -> list[Field]:
    reader = _Reader(message)
    fields = []
    for _ in range(reader.count()):
        reader.text()
        table, column, type_id, _, _, form = reader.unpack(_FIELD)
        fields.append(Field(table, column, type_id, form == 1))
    return fields


def read_row(message: bytes) -> list[bytes | None]:
    return _Reader(message).cells()


def read_report(message: bytes) -> dict[bytes, bytes]:
    """The parts of an error or a notice, by their letters."""
    return {part[:1]: part[1:] for part in message[5:].split(b"\0")}


def fatal_error(text: str) -> bytes:
    body = b"SFATAL\0VFATAL\0C58000\0M" + text.encode(errors="replace") + b"\0\0"
    return b"E" + _INT32.pack(len(body) + 4) + body
