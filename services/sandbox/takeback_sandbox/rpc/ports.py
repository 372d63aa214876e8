"""Joins a connection inside a sandbox to a call's two streams."""

from __future__ import annotations

import socket
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread

from grpc import ServicerContext

from takeback.sandbox.v1.process_pb2 import ConnectPortRequest, ConnectPortResponse
from takeback_shared.contracts.ports import PIECE_BYTES
from takeback_shared.errors import AbortedError
from takeback_shared.reasons import Reason


def relay(
    connection: socket.socket, requests: Iterable[ConnectPortRequest], context: ServicerContext
) -> Iterator[ConnectPortResponse]:
    """It ends once both directions have, and closes the connection."""
    sent: Future[None] = Future()
    with connection:
        # The thread may outlast this call for a moment, so it has a descriptor of its own.
        sending = connection.dup()
        Thread(target=_send, args=(requests, sending, sent), name="forward").start()
        if not context.add_callback(lambda: _cut(sending, connection)):
            _cut(sending, connection)
        yield ConnectPortResponse()
        try:
            while data := connection.recv(PIECE_BYTES):
                yield ConnectPortResponse(data=data)
            yield ConnectPortResponse(end=True)
            sent.result()
        except OSError as failure:
            message = f"The server in the plan broke off the connection ({failure.strerror}). Connect again."
            raise AbortedError(Reason.CONNECTION_RESET, message) from None


def _send(requests: Iterable[ConnectPortRequest], connection: socket.socket, sent: Future[None]) -> None:
    with connection:
        try:
            for request in requests:
                connection.sendall(request.data)
            with suppress(OSError):  # The server has closed it already.
                connection.shutdown(socket.SHUT_WR)
        except Exception as failure:  # noqa: BLE001
            sent.set_exception(failure)
        else:
            sent.set_result(None)


def _cut(*ends: socket.socket) -> None:
    """Wakes whatever waits on the connection, through whichever descriptor is still open."""
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
