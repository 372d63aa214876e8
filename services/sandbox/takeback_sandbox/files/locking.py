"""Locks on real and cached folders."""

from __future__ import annotations

import fcntl
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_PATIENCE_SECONDS = 600.0


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Excludes other threads and processes. The lock is on the folder itself, so a crash leaves nothing stale."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def lock_real_folder(folder: Path, held: ExitStack) -> None:
    """Any program can lock a user's folder too, so this wait has an end."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < give_up:
        with suppress(BlockingIOError):
            return held.enter_context(locked(folder, wait=False))
        time.sleep(0.02)
    raise FailedPreconditionError(
        Reason.RESOURCE_BUSY, f"Another plan or program keeps {str(folder)!r} locked. Try again when it has finished."
    )


class SqliteGuard:
    """Keeps this process from reading a folder while it writes to a SQLite file inside it.

    Closing any descriptor of a file drops all the locks that the process has on it, and so lets other writers in.
    """

    def __init__(self) -> None:
        self._turn = threading.Condition()
        self._uses: list[tuple[Sequence[Path], Sequence[Path]]] = []

    @contextmanager
    def using(self, folders: Sequence[Path], sqlite_files: Sequence[Path] = ()) -> Iterator[None]:
        """Comes before any folder's lock, and takes all at once, so that nobody waits in a circle."""

        def is_free() -> bool:
            return not any(_inside(sqlite_files, read) or _inside(written, folders) for read, written in self._uses)

        with self._turn:
            self._turn.wait_for(is_free)
            self._uses.append((folders, sqlite_files))
        try:
            yield
        finally:
            with self._turn:
                self._uses.remove((folders, sqlite_files))
                self._turn.notify_all()


def _inside(files: Sequence[Path], folders: Sequence[Path]) -> bool:
    return any(file.is_relative_to(folder) for file in files for folder in folders)
