"""The service's end of the launcher, which `launcher_main.py` describes."""

from __future__ import annotations

import marshal
import os
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from takeback_sandbox.host.helper_process import HelperProcess
from takeback_sandbox.process import launcher_main
from takeback_sandbox.process.launcher_main import COMMAND, DONE, Request

KILLED = 137


class ProcessStartError(Exception):
    """A confined process did not start. Carries what bubblewrap or the launcher said."""


class LaunchedProcess:
    """A command's first process."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel

    def fileno(self) -> int:
        """Readable once it has ended."""
        return self._channel.fileno()

    def wait(self) -> int:
        """Returns its exit code, as a shell would give it. Call it once."""
        with self._channel:
            code = self._channel.recv(1)
        return code[0] if code else KILLED


class Launcher:
    """Its process is started at the first request, and again if it has been killed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process = HelperProcess("-S", launcher_main.__file__)

    def launch(self, request: Request, descriptors: Sequence[int]) -> LaunchedProcess:
        with ExitStack() as on_failure:
            channel = on_failure.enter_context(self._ask(COMMAND, descriptors))
            reply = b""
            with suppress(ConnectionError):  # Reported below.
                channel.sendall(marshal.dumps(tuple(request)))
                channel.shutdown(socket.SHUT_WR)
                reply = channel.recv(1)
            _check_reply(reply, channel)
            on_failure.pop_all()
        return LaunchedProcess(channel)

    def socket_in(self, process_folder: int, family: socket.AddressFamily) -> socket.socket:
        """A TCP socket of the network that the process with this folder in /proc is in."""
        with self._ask(bytes([family]), [process_folder]) as channel:
            reply, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
            _check_reply(reply, channel)
        if not descriptors:
            raise ProcessStartError("the service has too many open files")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        with self._lock:
            self._process.stop()

    def _ask(self, message: bytes, descriptors: Sequence[int]) -> socket.socket:
        """Returns the channel to the helper that takes it up."""
        with ExitStack() as on_failure:
            channel, theirs = socket.socketpair()
            on_failure.enter_context(channel)
            with theirs, self._lock:
                socket.send_fds(self._process.control(), [message], [theirs.fileno(), *descriptors])
            on_failure.pop_all()
        return channel


def _check_reply(reply: bytes, channel: socket.socket) -> None:
    if not reply:
        raise ProcessStartError("the launcher of commands ended without an answer")
    if reply != DONE:
        raise ProcessStartError((reply + channel.recv(4096)).decode(errors="replace"))
