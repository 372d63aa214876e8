"""The lock and the epoch that every use of a workspace goes through."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from takeback_sandbox.errors import stale_epoch
from takeback_sandbox.workspaces.open_workspace import OpenWorkspace


class WorkspaceHandle:
    def __init__(self, folder: Path, epoch: int) -> None:
        self.folder = folder
        self.loaded: OpenWorkspace | None = None
        # An unloaded workspace has only its folder to remember this by, which each new epoch touches.
        self.last_used = folder.stat().st_mtime if folder.exists() else time.time()
        self.lock = threading.Lock()
        self._fence = threading.Lock()
        marks = [int(mark.suffix[1:]) for mark in folder.glob("epoch.*")]
        self.epoch = max([epoch, *marks])

    @property
    def workspace_id(self) -> str:
        return self.folder.name

    @property
    def idle_seconds(self) -> float:
        return time.time() - self.last_used

    def check(self, epoch: int) -> None:
        if epoch < self.epoch:
            raise stale_epoch()

    @contextmanager
    def hold(self, epoch: int) -> Iterator[None]:
        """Waits for the workspace. A higher epoch first ends whatever a lower one is running."""
        self.fence(epoch)
        self.check(epoch)
        with self.lock:
            self.check(epoch)
            try:
                yield
            finally:
                self.last_used = time.time()

    @contextmanager
    def hold_if_free(self) -> Iterator[bool]:
        """Holds the lock if nobody else does, and says whether that was so."""
        is_free = self.lock.acquire(blocking=False)
        try:
            yield is_free
        finally:
            if is_free:
                self.lock.release()

    def fence(self, epoch: int) -> None:
        with self._fence:
            if epoch > self.epoch:
                self._raise_epoch(epoch)

    def unload(self) -> None:
        loaded = self.loaded
        self.loaded = None
        if loaded is not None:
            loaded.close()

    def _raise_epoch(self, epoch: int) -> None:
        # Every decision raises it, so it is kept in a file's name and not synced. The folder does not outlive a
        # restart of the machine either, and opening it again records the epoch in the database.
        earlier = self.folder / f"epoch.{self.epoch}"
        self.epoch = epoch
        try:
            earlier.rename(earlier.with_suffix(f".{epoch}"))
        except FileNotFoundError:
            if self.folder.exists():
                earlier.with_suffix(f".{epoch}").touch()
        loaded = self.loaded
        if loaded is not None and self.lock.locked():
            for database in loaded.databases.values():
                database.interrupt()
