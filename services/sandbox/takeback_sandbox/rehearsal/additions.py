"""New files of a rehearsal, before they become part of its state."""

from __future__ import annotations

import itertools
import shutil
from pathlib import Path
from typing import BinaryIO

from takeback_sandbox.entries import Entry
from takeback_sandbox.rehearsal.copies.base import file_entry


class Additions:
    def __init__(self, folder: Path) -> None:
        """It empties `folder`."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        self.edits: dict[bytes, Entry | None] = {}
        self._folder = folder
        self._numbers = itertools.count()
        self._files: dict[bytes, Path] = {}

    def new_path(self) -> Path:
        return self._folder / str(next(self._numbers))

    def take_bytes(self, data: bytes) -> Entry:
        file = self.new_path()
        file.write_bytes(data)
        return self.take(file)

    def take(self, file: Path) -> Entry:
        """The caller then gives it a place in `edits`."""
        entry = file_entry(file)
        self._files[entry.data] = file
        return entry

    def open(self, content_id: bytes) -> BinaryIO:
        return self._files[content_id].open("rb")

    def close(self) -> None:
        shutil.rmtree(self._folder)
