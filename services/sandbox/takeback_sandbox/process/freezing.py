"""Pauses a live workspace's processes with the cgroup freezer, which no process can notice or undo."""

from __future__ import annotations

import time

from takeback_sandbox.process.cgroup import Cgroup
from takeback_sandbox.process.namespaces import BubblewrapNamespaces
from takeback_sandbox.process.pausing import PATIENCE_SECONDS, not_paused

_TRY_SECONDS = 0.02


class FreezerPause:
    def __init__(self, namespaces: BubblewrapNamespaces, cgroup: Cgroup) -> None:
        self._namespaces = namespaces
        self._cgroup = cgroup

    def pause(self) -> None:
        """Returns once no thread can write. If it raises, all run again."""
        give_up = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < give_up:
            is_frozen = self._cgroup.freeze(_TRY_SECONDS)
            if self._namespaces.is_copying_up():  # That has processes make system calls, so they must run.
                self._cgroup.thaw()
                self._namespaces.wait_for_copy_up()
                give_up = time.monotonic() + PATIENCE_SECONDS
            elif is_frozen:
                return
        self._cgroup.thaw()
        raise not_paused("A process")

    def resume(self) -> None:
        self._cgroup.thaw()
