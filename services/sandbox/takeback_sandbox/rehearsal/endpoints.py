"""What commands connect to."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable
from contextlib import closing

from takeback_sandbox.process.database_ports import DatabaseEndpoint
from takeback_sandbox.rehearsal.copies.base import About
from takeback_sandbox.rehearsal.copies.running import RunningCopy
from takeback_sandbox.rehearsal.proxy.relay import Unobserved, relay
from takeback_sandbox.rehearsal.proxy.startup import Startup, serve_client


def endpoint_for(resource: str, about: About, serve: Callable[[socket.socket, Startup], None]) -> DatabaseEndpoint:
    def take(client: socket.socket) -> None:
        serve_client(client, lambda startup: serve(client, startup))

    return DatabaseEndpoint(resource, about.database, about.role, about.port, take)


class ThrowawayCopy:
    """For a rule's command, whose writes are discarded. It is started only if that connects."""

    def __init__(self, start: Callable[[], RunningCopy]) -> None:
        self._start = start
        self._lock = threading.Lock()
        self._copy: RunningCopy | None = None
        self._is_closed = False

    def serve(self, client: socket.socket, startup: Startup) -> None:
        with self._lock:
            if self._is_closed:
                return
            self._copy = self._copy or self._start()
            role = self._copy.about.role
            server = self._copy.server.open_socket()
        with closing(server):
            server.sendall(startup.encode({b"user": role.encode()}))
            relay(client, server, Unobserved())

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._copy is not None:
                self._copy.close()
