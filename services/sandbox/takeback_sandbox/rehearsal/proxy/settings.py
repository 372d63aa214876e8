"""The statements that give a new connection the settings which a client's connection has."""

from __future__ import annotations

import re
from collections.abc import Iterable

from takeback.sandbox.v1.recording_pb2 import RecordedRequest, RecordedValue
from takeback_sandbox.rehearsal.recording.shapes import Shape, shape_of

_NAME_IN_CALL = re.compile(rb"set_config\s*\(\s*'([^']*)'", re.IGNORECASE)


class SessionSettings:
    def __init__(self, first: Iterable[tuple[bytes, bytes]]) -> None:
        """`first` are those that it starts with, and that a new connection to the real database lacks."""
        self._first = list(first)
        self._later: dict[object, RecordedRequest] = {}

    def requests(self) -> list[RecordedRequest]:
        return [*(_setting(name, value) for name, value in self._first), *self._later.values()]

    def restored_by(self, shape: Shape) -> list[RecordedRequest]:
        """The first values to which a `RESET` goes back, as it would not at Apply."""
        if shape.start[0] != "reset" and not shape.text.endswith((" default", " zone local")):
            return []
        wanted = shape.setting_name.encode(errors="surrogateescape")
        return [_setting(name, value) for name, value in self._first if wanted in (b"all", name.lower())]

    def remember(self, request: RecordedRequest) -> None:
        """It has been committed, and takes the place of an earlier one for the same setting."""
        shape = shape_of(request.sql)
        if shape.start[0] == "discard":
            if shape.start[1] == "all":
                self._later.clear()
            return
        key = shape.setting_name or _names_in_calls(request)
        self._later.pop(key, None)
        self._later[key] = RecordedRequest(sql=request.sql, parameters=request.parameters)


def _names_in_calls(request: RecordedRequest) -> tuple[bytes, ...]:
    if not request.parameters:
        return tuple(_NAME_IN_CALL.findall(request.sql)) or (request.sql,)
    return request.sql, request.parameters[0].data


def _setting(name: bytes, value: bytes) -> RecordedRequest:
    parameters = [RecordedValue(data=name), RecordedValue(data=value)]
    return RecordedRequest(sql=b"SELECT pg_catalog.set_config($1, $2, false)", parameters=parameters)
