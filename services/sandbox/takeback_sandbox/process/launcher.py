"""The service's end of the launcher, which `launcher_main.py` describes."""

from __future__ import annotations

import marshal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from takeback_sandbox.process import launcher_main
from takeback_sandbox.process.launcher_main import DONE, Request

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
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def launch(self, request: Request, descriptors: Sequence[int]) -> LaunchedProcess:
        with ExitStack() as on_failure:
            channel, theirs = socket.socketpair()
            on_failure.enter_context(channel)
            with theirs, self._lock:
                socket.send_fds(self._control(), [b"!"], [theirs.fileno(), *descriptors])
            reply = b""
            with suppress(ConnectionError):  # Reported below.
                channel.sendall(marshal.dumps(tuple(request)))
                channel.shutdown(socket.SHUT_WR)
                reply = channel.recv(1)
            if not reply:
                raise ProcessStartError("the launcher of commands ended without an answer")
            if reply != DONE:
                raise ProcessStartError((reply + channel.recv(4096)).decode(errors="replace"))
            on_failure.pop_all()
        return LaunchedProcess(channel)

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _control(self) -> socket.socket:
        if self._running is not None and self._running[0].poll() is not None:
            self._stop()
        if self._running is None:
            control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-I", "-S", launcher_main.__file__, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    cwd="/",
                    start_new_session=True,
                )
            self._running = (process, control)
        return self._running[1]

    def _stop(self) -> None:
        if self._running is not None:
            process, control = self._running
            self._running = None
            control.close()
            process.wait()
