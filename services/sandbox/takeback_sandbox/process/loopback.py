"""The network of one set of namespaces, which is only a loopback, as the service reaches it."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from takeback_sandbox.process.launcher import Launcher, ProcessStartError
from takeback_sandbox.process.procfs import Procfs

_ADDRESSES = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_CONNECT_SECONDS = 60


class _EndedError(ProcessStartError):
    pass


class Loopback:
    """Any thread may use it, also once the namespaces have ended. It raises ProcessStartError if it gets no socket."""

    def __init__(self, launcher: Launcher, holder_folder: int, procfs: Procfs) -> None:
        self._launcher = launcher
        self._holder_folder = holder_folder
        self._procfs = procfs
        self._lock = threading.Lock()
        """Keeps the namespaces' descriptors from being closed while they are used."""
        self._cleanup: ExitStack | None = ExitStack()

    def listen(self, port: int = 0) -> socket.socket:
        """On 127.0.0.1, by default on any free port."""
        with ExitStack() as on_failure:
            listener = on_failure.enter_context(self._new_socket(socket.AF_INET))
            listener.bind((_ADDRESSES[socket.AF_INET], port))
            listener.listen(socket.SOMAXCONN)
            on_failure.pop_all()
        return listener

    def connect(self, port: int) -> socket.socket | None:
        """Over IPv4 or else IPv6, since a server that is told `localhost` may bind either. None if neither answers."""
        with suppress(ConnectionRefusedError, TimeoutError, _EndedError):
            with suppress(ConnectionRefusedError):
                return self._connect(socket.AF_INET, port)
            if self._has_ipv6():
                return self._connect(socket.AF_INET6, port)
        return None

    def is_listening(self, port: int) -> bool:
        with suppress(_EndedError), self._in_use():
            return any(each.is_listening and each.port == port for each in self._procfs.tcp_sockets())
        return False

    def tag_of_client(self, client: tuple[str, int], server_port: int) -> int:
        """The tag of the command that has made a connection, or 0 if none can be seen to hold it."""
        address, port = client
        if address != _ADDRESSES[socket.AF_INET]:  # From another address, its port could be that of another's socket.
            return 0
        with suppress(_EndedError), self._in_use():
            sockets = self._procfs.tcp_sockets()
            inode = next((each.inode for each in sockets if (each.port, each.peer_port) == (port, server_port)), None)
            for process in reversed(self._procfs.processes()):  # It is most often the newest.
                if inode in self._procfs.socket_inodes(process.pid):
                    return process.tag
        return 0

    def on_close(self, callback: Callable[[], object]) -> None:
        with self._in_use() as cleanup:
            cleanup.callback(callback)

    def close(self) -> None:
        with self._lock:
            cleanup = self._cleanup
            self._cleanup = None
        if cleanup is not None:
            cleanup.close()

    def _has_ipv6(self) -> bool:
        with self._in_use():
            return self._procfs.has_ipv6()

    def _connect(self, family: socket.AddressFamily, port: int) -> socket.socket:
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(self._new_socket(family))
            connection.settimeout(_CONNECT_SECONDS)
            connection.connect((_ADDRESSES[family], port))
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            on_failure.pop_all()
        return connection

    def _new_socket(self, family: socket.AddressFamily) -> socket.socket:
        with self._in_use():
            return self._launcher.socket_in(self._holder_folder, family)

    @contextmanager
    def _in_use(self) -> Iterator[ExitStack]:
        with self._lock:
            if self._cleanup is None:
                raise _EndedError("its namespaces have ended")
            yield self._cleanup
