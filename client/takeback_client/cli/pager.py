"""Sends output to the user's pager once it is longer than the terminal."""

from __future__ import annotations

import io
import os
import shutil
import signal
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from subprocess import Popen


def pager_command() -> str:
    """Empty if the user wants none, or has none."""
    for name in ("TAKEBACK_PAGER", "PAGER"):
        if name in os.environ:
            return os.environ[name].strip()
    return "less" if shutil.which("less") else ""


class PagedOutput(io.RawIOBase):
    """Holds back what would fit on the terminal, until it is closed or there is more."""

    def __init__(self, terminal: TextIO, command: str) -> None:
        self._terminal = terminal
        self._command = command
        self._rows = shutil.get_terminal_size().lines
        self._held = bytearray()
        self._pager: Popen[bytes] | None = None
        self._has_quit = False

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        """Raises BrokenPipeError, once, if the pager has quit."""
        if self._has_quit:
            return len(data)
        self._held += data
        if self._pager is None and self._held.count(b"\n") >= self._rows:
            self._pager = self._start_pager()
        if self._pager is not None and self._pager.stdin is not None:
            try:
                while self._held:
                    del self._held[: self._pager.stdin.write(self._held)]
            except BrokenPipeError:
                self._has_quit = True
                raise
        return len(data)

    def close(self) -> None:
        """Returns once the person has left the pager."""
        if self.closed:
            return
        super().close()
        if self._pager is None:
            self._terminal.buffer.write(self._held)
            self._terminal.flush()
            return
        before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # In a pager, Ctrl-C only ends a search.
        self._pager.communicate()
        signal.signal(signal.SIGINT, before)

    def _start_pager(self) -> Popen[bytes]:
        import subprocess  # Imported late, to keep commands quick to start.

        # As for git: colours pass, and the text stays on the screen afterwards.
        environment = {"LESS": "FRX", **os.environ}
        return subprocess.Popen(self._command, shell=True, bufsize=0, stdin=subprocess.PIPE, env=environment)
