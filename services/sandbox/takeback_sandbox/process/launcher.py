"""The service's end of the launcher, which `launcher_main.py` describes."""

from __future__ import annotations

import marshal
import os
import select
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from takeback_sandbox.host.helper_process import HelperProcess
from takeback_sandbox.process import launcher_main
from takeback_sandbox.process.launcher_main import DONE, PROCESS, Command, Restraints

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


class WaitingProcess:
    """It is confined, or about to be, and waits to be given its command."""

    def __init__(self, channel: socket.socket, supervisor: socket.socket | None) -> None:
        self._channel = channel
        self._links = [channel] if supervisor is None else [channel, supervisor]

    def is_waiting(self) -> bool:
        """False if it has failed, or it or its supervisor has been killed. Otherwise neither says anything."""
        said = select.poll()
        for link in self._links:
            said.register(link, select.POLLIN)
        return not said.poll(0)

    def run(self, command: Command, descriptors: Sequence[int]) -> LaunchedProcess:
        with closing(self):
            with suppress(ConnectionError):  # The reply says why.
                socket.send_fds(self._channel, [b"!"], descriptors)
                self._channel.sendall(marshal.dumps(tuple(command)))
                self._channel.shutdown(socket.SHUT_WR)
            reply = b""
            with suppress(ConnectionError):  # Reported below.
                reply = self._channel.recv(1)
            _check_reply(reply, self._channel)
            self._links.remove(self._channel)
        return LaunchedProcess(self._channel)

    def close(self) -> None:
        for link in self._links:
            link.close()


class Launcher:
    """Its process is started at the first request, and again if it has been killed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process = HelperProcess("-S", launcher_main.__file__)

    def fork(
        self, restraints: Restraints, process_folder: int | None = None, supervisor: socket.socket | None = None
    ) -> WaitingProcess:
        """Returns at once. The process takes `supervisor` over."""
        descriptors = [] if process_folder is None else [process_folder]
        if supervisor is not None:
            descriptors.append(supervisor.fileno())
        return WaitingProcess(self._ask(PROCESS + marshal.dumps(tuple(restraints)), descriptors), supervisor)

    def socket_in(self, process_folder: int, family: socket.AddressFamily) -> socket.socket:
        """A TCP socket of the network that the process with this folder in /proc is in."""
        with self._ask(bytes([family]), [process_folder]) as channel:
            reply, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
            _check_reply(reply, channel)
        if not descriptors:
            raise ProcessStartError("the service has too many open files")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def change_root(self, process_folder: int, root: Path) -> None:
        """Makes an absolute path the root of the mount namespace that the process with this folder in /proc is in."""
        with self._ask(bytes(root), [process_folder]) as channel:
            _check_reply(channel.recv(1), channel)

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
