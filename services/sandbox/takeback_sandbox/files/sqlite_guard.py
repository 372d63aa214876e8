"""Keeps the service from reading a folder while it writes to a SQLite file inside it."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class _Use(NamedTuple):
    read_folders: Sequence[Path]
    written_files: Sequence[Path]

    def writes_inside(self, other: _Use) -> bool:
        return any(file.is_relative_to(folder) for file in self.written_files for folder in other.read_folders)


class SqliteGuard:
    """Closing any descriptor of a file drops all the locks that the process has on it, and so lets other writers in."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._uses: list[_Use] = []

    @contextmanager
    def using(self, folders: Sequence[Path], sqlite_files: Sequence[Path] = ()) -> Iterator[None]:
        """Comes before any folder's lock, and takes all at once, so that nobody waits in a circle."""
        use = _Use(folders, sqlite_files)

        def is_free() -> bool:
            return not any(use.writes_inside(other) or other.writes_inside(use) for other in self._uses)

        with self._changed:
            self._changed.wait_for(is_free)
            self._uses.append(use)
        try:
            yield
        finally:
            with self._changed:
                self._uses.remove(use)
                self._changed.notify_all()
