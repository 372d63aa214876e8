"""The first message of a connection, which says who it is and what it wants."""

from __future__ import annotations

import re
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from takeback_sandbox.databases.engine import StatementError
from takeback_sandbox.rehearsal.proxy.wire import ProtocolError, fatal_error
from takeback_shared.errors import TakebackError

_HEAD = struct.Struct("!II")
_CANCEL = 80877102
_ENCRYPTION_REQUESTS = (80877103, 80877104)
_LONGEST = 10_000
_NOT_SETTINGS = (b"user", b"database", b"options", b"application_name")
_OPTION = re.compile(rb"(?:-c\s*|--)([\w.-]+)=((?:\\.|\S)*)")


class Startup(NamedTuple):
    code: int
    body: bytes

    @property
    def is_cancel(self) -> bool:
        return self.code == _CANCEL

    @property
    def parameters(self) -> dict[bytes, bytes]:
        words = self.body.split(b"\0")
        return {name: value for name, value in zip(words[::2], words[1::2], strict=False) if name}

    @property
    def database(self) -> bytes:
        parameters = self.parameters
        return (parameters.get(b"database") or parameters.get(b"user", b""))[:63]

    def settings(self) -> Iterator[tuple[bytes, bytes]]:
        """Those that it asks for, in the order in which the server takes them."""
        parameters = self.parameters
        for name, value in _OPTION.findall(parameters.get(b"options", b"")):
            yield name.replace(b"-", b"_"), re.sub(rb"\\(.)", rb"\1", value)
        for name, value in parameters.items():
            if name not in _NOT_SETTINGS and not name.startswith(b"_pq_."):
                yield name, value

    def encode(self, changes: dict[bytes, bytes]) -> bytes:
        body = self.body
        if not self.is_cancel:
            parameters = self.parameters | {b"database": self.database} | changes
            body = b"".join(name + b"\0" + value + b"\0" for name, value in parameters.items()) + b"\0"
        return _HEAD.pack(len(body) + _HEAD.size, self.code) + body


def serve_client(client: socket.socket, serve: Callable[[Startup], None]) -> None:
    """Reads its first message, and has it served. It is told why, if that fails."""
    try:
        serve(_read_startup(client))
    except (ProtocolError, StatementError, TakebackError, OSError) as failure:
        with suppress(OSError):  # It has gone.
            client.sendall(fatal_error(f"Takeback: {failure}"))


def _read_startup(client: socket.socket) -> Startup:
    while True:
        length, code = _HEAD.unpack(_receive(client, _HEAD.size))
        if not _HEAD.size <= length <= _LONGEST:
            raise ProtocolError("this is a PostgreSQL server without TLS")
        startup = Startup(code, _receive(client, length - _HEAD.size))
        if code not in _ENCRYPTION_REQUESTS:
            break
        client.sendall(b"N")
    if not startup.is_cancel and b"replication" in startup.parameters:
        raise ProtocolError("a rehearsal copy takes no replication connection")
    return startup


def _receive(client: socket.socket, size: int) -> bytes:
    data = client.recv(size, socket.MSG_WAITALL) if size else b""
    if len(data) < size:
        raise ConnectionResetError
    return data
