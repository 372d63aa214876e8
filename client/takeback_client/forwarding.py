"""Offers a port of a live plan's loopback on this machine's, with one call to the plan service for each connection."""

from __future__ import annotations

import errno
import logging
import os
import selectors
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self

from takeback.plan.v1.process_pb2 import ForwardPortRequest, ProbePortRequest
from takeback.plan.v1.process_pb2_grpc import StepProcessServiceStub
from takeback_shared.contracts.ports import CONNECTION_SECONDS, PIECE_BYTES, check_port
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.reasons import Reason

_ACCEPT_RETRY_SECONDS = 0.1
_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
log = logging.getLogger(__name__)


def log_failure(error: TakebackError) -> None:
    log.warning("A forwarded connection failed: %s", error)


class PortForward:
    """`Plan.forward` makes one. It serves on threads of its own until it is closed, as by a `with` block."""

    def __init__(
        self,
        stub: StepProcessServiceStub,
        plan_id: str,
        port: int,
        local_port: int,
        on_failure: Callable[[TakebackError], object],
    ) -> None:
        check_port(port)
        if local_port:
            check_port(local_port)
        self.port = port
        self.was_listening: bool = stub.ProbePort(ProbePortRequest(plan_id=plan_id, port=port)).listening
        """Whether something in the plan listened on the port when this was made."""
        self._stub = stub
        self._opening = ForwardPortRequest(plan_id=plan_id, port=port)
        self._on_failure = on_failure
        self._listeners = _listen(local_port)
        self.local_port: int = self._listeners[0].getsockname()[1]
        self._closed = threading.Event()
        self._cancels: set[Callable[[], object]] = set()
        self._accepting = threading.Thread(target=self._accept, name="forward", daemon=True)
        self._accepting.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the local port, and cuts the open connections."""
        if self._closed.is_set():
            return
        self._closed.set()
        self._listeners[0].shutdown(socket.SHUT_RD)  # It wakes the thread.
        self._accepting.join()
        for listener in self._listeners:
            listener.close()
        for cancel in self._cancels.copy():
            cancel()

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            for listener in self._listeners:
                listener.setblocking(False)
                selector.register(listener, selectors.EVENT_READ, listener)
            while not self._closed.is_set():
                for key, _ in selector.select():
                    try:
                        connection, _ = key.data.accept()
                    except OSError:  # It was withdrawn, or must wait for a free descriptor.
                        self._closed.wait(_ACCEPT_RETRY_SECONDS)
                    else:
                        threading.Thread(target=self._carry, args=(connection,), name="forward", daemon=True).start()

    def _carry(self, connection: socket.socket) -> None:
        with connection:
            try:
                self._exchange(connection)
            except (TakebackError, OSError) as failure:
                # An ordinary close would pass for the end of what the server had to say.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                if isinstance(failure, TakebackError) and self._is_worth_telling(failure):
                    self._on_failure(failure)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RD)  # It wakes gRPC's thread, if that still reads.

    def _is_worth_telling(self, failure: TakebackError) -> bool:
        return failure.reason != Reason.CONNECTION_RESET and not self._closed.is_set()

    def _exchange(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        responses = self._stub.ForwardPort(self._requests(connection), timeout=CONNECTION_SECONDS)
        self._cancels.add(responses.cancel)
        try:
            if self._closed.is_set():
                return
            for response in responses:
                connection.sendall(response.data)
                if response.end:
                    connection.shutdown(socket.SHUT_WR)
        finally:
            self._cancels.discard(responses.cancel)
            responses.cancel()

    def _requests(self, connection: socket.socket) -> Iterator[ForwardPortRequest]:
        yield self._opening
        while data := connection.recv(PIECE_BYTES):
            yield ForwardPortRequest(data=data)


def _listen(port: int) -> list[socket.socket]:
    """On both of the addresses that `localhost` may mean."""
    listeners: list[socket.socket] = []
    try:
        listeners.append(socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN))
        port = listeners[0].getsockname()[1]
        listeners.append(socket.create_server(("::1", port), family=socket.AF_INET6, backlog=socket.SOMAXCONN))
    except OSError as failure:
        if listeners and failure.errno in _NO_IPV6:
            return listeners
        for listener in listeners:
            listener.close()
        raise FailedPreconditionError(
            Reason.LOCAL_PORT_UNAVAILABLE,
            f"Port {port} of this machine cannot be used ({os.strerror(failure.errno or 0)}). "
            "Choose another local port, or 0 for any.",
        ) from None
    return listeners
