"""Finds a test's own processes from outside their sandbox."""

import os
import secrets
import signal
from contextlib import suppress
from pathlib import Path


class Sleeper:
    """A `sleep` command that no other process on the machine has."""

    def __init__(self):
        self._seconds = str(10**8 + secrets.randbelow(10**8))

    def __str__(self):
        return f"sleep {self._seconds}"

    @property
    def count(self):
        return len(self._pids())

    def end(self):
        """Lets whatever waits for it go on."""
        for pid in self._pids():
            os.kill(pid, signal.SIGTERM)

    def _pids(self):
        found = []
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if file.read_bytes() == f"sleep\0{self._seconds}\0".encode():
                    found.append(int(file.parent.name))
        return found
