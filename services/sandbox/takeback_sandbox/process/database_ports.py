"""Lets commands connect to their plan's private databases, and tells them where those are.

The sockets lie inside the sandbox and the service holds them, so the server itself is out of every command's reach.
"""

from __future__ import annotations

import itertools
import logging
import os
import re
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple
from urllib.parse import quote

from takeback_sandbox.process.loopback import Loopback
from takeback_sandbox.process.namespaces import Namespaces

# A command that has the machine's network has no loopback of the sandbox's, and connects by a socket in this folder.
_SOCKET_FOLDER = "/dev/shm"
_PASSWORD = "rehearsal"
_MOST_CONNECTIONS = 128
_ACCEPT_RETRY_SECONDS = 0.5
log = logging.getLogger(__name__)


class DatabaseEndpoint(NamedTuple):
    resource: str
    database: str
    role: str
    port: int
    """That of the real server, so that settings which name it on `localhost` lead to the copy."""
    serve: Callable[[socket.socket], None]
    """Returns when the connection has ended."""


class Acceptor:
    """Serves each connection to a listening socket on a thread of its own. Closing it ends them all."""

    def __init__(self, listener: socket.socket, serve: Callable[[socket.socket], None]) -> None:
        self._listener = listener
        self._serve = serve
        self._lock = threading.Lock()
        self._clients: set[socket.socket] = set()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._accept, name="database-port", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        with self._lock:
            for client in self._clients:
                with suppress(OSError):  # It has hung up.
                    client.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError as failure:
                if self._closed.wait(_ACCEPT_RETRY_SECONDS):
                    return
                log.warning("A connection to a rehearsal copy could not be accepted yet: %s", failure)
                continue
            with self._lock:
                if len(self._clients) >= _MOST_CONNECTIONS:
                    client.close()
                    continue
                self._clients.add(client)
            threading.Thread(target=self._take, args=[client], name="database-connection", daemon=True).start()

    def _take(self, client: socket.socket) -> None:
        try:
            if client.family != socket.AF_UNIX:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(client)
        except Exception:
            log.exception("A connection to a rehearsal copy failed")
        finally:
            with self._lock:
                self._clients.remove(client)
            client.close()


class DatabasePorts:
    def __init__(self) -> None:
        self._served: dict[Loopback, list[int]] = {}
        # A command may be started by a thread with mounts of its own, and any thread that it made would have those too.
        self._parent_thread = ThreadPoolExecutor(1, "database-ports")
        self._parent_thread.submit(int).result()

    def open(self, namespaces: Namespaces, endpoints: Sequence[DatabaseEndpoint], *, network: bool) -> dict[str, bytes]:
        """Returns the variables for a command. The ports last as long as the namespaces."""
        loopback = namespaces.loopback
        assert loopback is not None, "a rehearsal is refused where commands run unconfined"
        if loopback not in self._served:
            self._served[loopback] = self._parent_thread.submit(_listen, namespaces, loopback, endpoints).result()
            loopback.on_close(lambda: self._served.pop(loopback))
        variables: dict[str, str] = {}
        for endpoint, port in reversed(list(zip(endpoints, self._served[loopback], strict=True))):  # The first wins.
            variables |= _variables(endpoint, _SOCKET_FOLDER if network else "127.0.0.1", port)
        return {name: value.encode() for name, value in variables.items()}

    def close(self) -> None:
        self._parent_thread.shutdown()


def _listen(namespaces: Namespaces, loopback: Loopback, endpoints: Sequence[DatabaseEndpoint]) -> list[int]:
    ports: list[int] = []
    for endpoint in endpoints:
        port = next(each for each in itertools.count(endpoint.port) if each not in ports)
        ports.append(port)
        loopback.on_close(Acceptor(loopback.listen(port), endpoint.serve).close)
        loopback.on_close(Acceptor(_listen_in_folder(namespaces, port), endpoint.serve).close)
    return ports


def _listen_in_folder(namespaces: Namespaces, port: int) -> socket.socket:
    """No command has run in the namespaces yet, so nothing can be in the way."""
    path = f"{namespaces.root}{_SOCKET_FOLDER}/.s.PGSQL.{port}"
    with ExitStack() as on_failure:
        listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(path)
        if namespaces.user is not None:
            os.chown(path, *namespaces.user, follow_symlinks=False)
        listener.listen(socket.SOMAXCONN)
        on_failure.pop_all()
    return listener


def _variables(endpoint: DatabaseEndpoint, host: str, port: int) -> dict[str, str]:
    login = f"postgresql://{quote(endpoint.role, safe='')}:{_PASSWORD}"
    database = quote(endpoint.database, safe="")
    url = (
        f"{login}@/{database}?host={host}&port={port}" if host.startswith("/") else f"{login}@{host}:{port}/{database}"
    )
    own_name = re.sub(r"\W|^(?=\d)", "_", endpoint.resource).upper()
    return {
        "DATABASE_URL": url,
        f"{own_name}_DATABASE_URL": url,
        "PGHOST": host,
        "PGPORT": str(port),
        "PGUSER": endpoint.role,
        "PGPASSWORD": _PASSWORD,
        "PGDATABASE": endpoint.database,
        "PGSSLMODE": "disable",
    }
