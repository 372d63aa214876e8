"""Tells whether a workspace's processes have written since they were let go on, and when they last did."""

from __future__ import annotations

import time
from collections.abc import Collection

from takeback_sandbox.files.sandbox import FileSandbox
from takeback_sandbox.programs.program import Activity

_QUIET_SECONDS = 1.0


class ActivityWatch:
    """It misses writes through `mmap` and in new folders, so it only ever decides when to look."""

    def __init__(self, sandboxes: Collection[FileSandbox]) -> None:
        self._sandboxes = sandboxes
        self.begin()

    def is_quiet(self) -> bool:
        """As of the last `drain`. It needs no lock."""
        return time.monotonic() - self._last_write >= _QUIET_SECONDS

    def begin(self) -> None:
        self._at_begin = self._counts()
        self._latest = self._at_begin
        self._last_write = time.monotonic()

    def drain(self) -> Activity:
        for sandbox in self._sandboxes:
            sandbox.drain()
        counts = self._counts()
        if counts != self._latest:
            self._latest = counts
            self._last_write = time.monotonic()
        return Activity(counts != self._at_begin or None in counts, self.is_quiet())

    def _counts(self) -> list[int | None]:
        return [sandbox.write_count for sandbox in self._sandboxes]
