"""Follows the values that a server has left to chance, which differ between the rehearsal and its replay.

A UUID that an `INSERT` returned is replaced by the new one wherever a later statement has it. If a later statement has
any other such value, it refers to something that is not there, and that is a conflict.
"""

from __future__ import annotations

import re
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from takeback.sandbox.v1.recording_pb2 import RecordedRequest, RecordedRows, RecordedValue
from takeback_sandbox.databases.output import brief
from takeback_sandbox.rehearsal.recording.answers import UUID
from takeback_sandbox.rehearsal.replay.difference import DifferenceError

_UUID_TEXT = re.compile(rb"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_UUID_TEXT_BYTES = 36
_STRING = re.compile(rb"'([^']+)'")
_SHORTEST_TELLING_VALUE = 8


class AssignedValues:
    def __init__(self) -> None:
        self._uuids: dict[uuid.UUID, uuid.UUID | None] = {}
        """None for one whose counterpart is not known."""
        self._others: set[bytes] = set()

    def learn(self, rehearsed: Sequence[RecordedValue], found: Sequence[RecordedValue], *, are_new: bool) -> None:
        """If they `are_new`, the statement has made them, and each stands for the one at its place."""
        still_there = {value.data for value in found}
        for index, value in enumerate(rehearsed):
            if value.data in still_there or not value.HasField("data"):
                continue
            if value.type_id == UUID:
                is_paired = are_new and index < len(found) and found[index].HasField("data")
                self._uuids.setdefault(_as_uuid(value), _as_uuid(found[index]) if is_paired else None)
            elif len(value.data) >= _SHORTEST_TELLING_VALUE:
                self._others.add(value.data)

    def put_into(self, request: RecordedRequest) -> None:
        if self._others:
            for text in [*_STRING.findall(request.sql), *(each.data for each in request.parameters)]:
                if text in self._others:
                    raise _left_to_chance(request, text.decode(errors="replace"))
        if not self._uuids:
            return
        request.sql = self._replace_in(request.sql, request)
        for parameter in request.parameters:
            if parameter.binary and len(parameter.data) == 16:
                parameter.data = self._counterpart(uuid.UUID(bytes=parameter.data), request).bytes
            elif parameter.HasField("data"):
                parameter.data = self._replace_in(parameter.data, request)

    def checked_copy_data(self, request: RecordedRequest, data: Iterable[bytes]) -> Iterator[bytes]:
        tail = b""
        for piece in data:
            if self._uuids and self._replace_in(tail + piece, request) != tail + piece:
                raise _left_to_chance(request, "a UUID")
            tail = piece[-_UUID_TEXT_BYTES:]
            yield piece

    def _replace_in(self, text: bytes, request: RecordedRequest) -> bytes:
        def replacement(match: re.Match[bytes]) -> bytes:
            old = uuid.UUID(match[0].decode())
            new = self._counterpart(old, request)
            if new == old:
                return match[0]
            return (str(new) if b"-" in match[0] else new.hex).encode()

        return _UUID_TEXT.sub(replacement, text)

    def _counterpart(self, rehearsed: uuid.UUID, request: RecordedRequest) -> uuid.UUID:
        found = self._uuids.get(rehearsed, rehearsed)
        if found is None:
            raise _left_to_chance(request, str(rehearsed))
        return found


def has_other_references(rehearsed: RecordedRows, found: RecordedRows) -> bool:
    """Whether a row has other UUIDs, though the answer still has each of its old ones, which so are not the plan's."""
    known = {b"", *(value.data for value in found.assigned_values)}
    return any(known.issuperset(row) for row in Counter(_uuid_rows(rehearsed)) - Counter(_uuid_rows(found)))


def _uuid_rows(rows: RecordedRows) -> Iterator[tuple[bytes, ...]]:
    width = len(rows.assigned_columns) or 1
    for start in range(0, len(rows.assigned_values), width):
        yield tuple(value.data for value in rows.assigned_values[start : start + width] if value.type_id == UUID)


def _as_uuid(value: RecordedValue) -> uuid.UUID:
    return uuid.UUID(bytes=value.data) if len(value.data) == 16 else uuid.UUID(value.data.decode())


def _left_to_chance(request: RecordedRequest, value: str) -> DifferenceError:
    return DifferenceError.at(
        request, f"has {brief(value, 40)} from an earlier answer, which now has another value in its place"
    )
