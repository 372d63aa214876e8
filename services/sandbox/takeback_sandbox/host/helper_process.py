"""A small Python process that does for the service what a process with threads cannot."""

from __future__ import annotations

import socket
import subprocess
import sys


class HelperProcess:
    """It gets a socket's descriptor as its last argument, and ends when that is closed. The caller brings the lock."""

    def __init__(self, *arguments: str) -> None:
        """`arguments` are Python's, and name the program."""
        self._arguments = arguments
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def is_running(self) -> bool:
        return self._running is not None and self._running[0].poll() is None

    def control(self) -> socket.socket:
        """Starts it at the first call, and again if it has been killed."""
        if not self.is_running():
            self.stop()
        if self._running is None:
            control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-I", *self._arguments, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    cwd="/",
                    start_new_session=True,
                )
            self._running = (process, control)
        return self._running[1]

    def stop(self) -> None:
        if self._running is not None:
            process, control = self._running
            self._running = None
            control.close()
            process.wait()
