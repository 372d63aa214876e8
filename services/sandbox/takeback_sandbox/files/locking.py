"""Locks on real and cached folders."""

from __future__ import annotations

import fcntl
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Excludes other threads and processes. The lock is on the folder itself, so a crash leaves nothing stale."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


class SqliteGuard:
    """Keeps this process from reading a folder while it writes to a SQLite file inside it.

    Closing any descriptor of a file drops all the locks that the process has on it, and so lets other writers in.
    """

    def __init__(self) -> None:
        self._turn = threading.Condition()
        self._uses: list[tuple[Sequence[Path], Sequence[Path]]] = []

    @contextmanager
    def using(self, folders: Sequence[Path], sqlite_files: Sequence[Path] = ()) -> Iterator[None]:
        """Comes before `locked`, and takes all at once, so that nobody waits in a circle."""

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
