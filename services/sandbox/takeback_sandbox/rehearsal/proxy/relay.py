"""Moves one connection's bytes between a client and the private server, past an observer."""

from __future__ import annotations

import select
import socket
from contextlib import suppress
from typing import Protocol

_READ_BYTES = 1 << 18
_MOST_WAITING_BYTES = 1 << 20
_CANCEL_MILLISECONDS = 100


class Observer(Protocol):
    def from_client(self, data: bytes) -> bytes:
        """Returns what to pass on."""

    def from_server(self, data: bytes) -> bytes: ...

    def abandon(self) -> bool:
        """The client has gone. Cancels what it has left running, and says whether that outcome must be awaited."""


class Unobserved:
    """For a database whose changes are never applied."""

    def from_client(self, data: bytes) -> bytes:
        return data

    def from_server(self, data: bytes) -> bytes:
        return data

    def abandon(self) -> bool:
        return False


class _Side:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.waiting = bytearray()
        """What is still to be sent to it."""
        self.is_open = True

    def receive(self) -> bytes:
        data = b""
        with suppress(ConnectionError):
            data = self.socket.recv(_READ_BYTES)
        self.is_open = bool(data)
        return data

    def flush(self) -> None:
        if not self.waiting:
            return
        try:
            del self.waiting[: self.socket.send(self.waiting)]
        except BlockingIOError:
            return
        except ConnectionError:  # Reading from it tells the same, after whatever it has sent.
            self.waiting.clear()

    def watch(self, poller: select.poll, other: _Side) -> None:
        events = select.POLLOUT if self.waiting else 0
        if self.is_open and len(other.waiting) < _MOST_WAITING_BYTES:
            events |= select.POLLIN
        if events:
            poller.register(self.socket, events)


def relay(client_socket: socket.socket, server_socket: socket.socket, observer: Observer) -> None:
    """Returns when the server has ended the connection, or the client has and nothing of its work is open."""
    client = _Side(client_socket)
    server = _Side(server_socket)
    while server.is_open:
        poller = select.poll()
        client.watch(poller, server)
        server.watch(poller, client)
        ready = dict(poller.poll(None if client.is_open else _CANCEL_MILLISECONDS))
        if client.is_open and ready.get(client_socket.fileno(), 0) & ~select.POLLOUT:
            server.waiting += observer.from_client(client.receive())
        if ready.get(server_socket.fileno(), 0) & ~select.POLLOUT:
            client.waiting += observer.from_server(server.receive())
        server.flush()
        client.flush()
        if not client.is_open:
            client.waiting.clear()
            if not server.waiting:
                with suppress(OSError):  # It has ended already.
                    server_socket.shutdown(socket.SHUT_WR)
            if not ready and not observer.abandon():
                return
    # Its last words may say why it has ended the connection.
    with suppress(OSError):
        client_socket.settimeout(1)
        client_socket.sendall(client.waiting)
