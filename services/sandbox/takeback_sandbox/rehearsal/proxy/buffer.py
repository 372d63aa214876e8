"""The records of a transaction that is still open."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import IO

from takeback_sandbox.rehearsal.proxy.run import Run, spill_file
from takeback_sandbox.rehearsal.recording.file import write_record


class RecordBuffer:
    """A statement has its place from its first answer on, though its client may read its rows between later ones."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parts: list[IO[bytes] | Run] = []

    @property
    def is_empty(self) -> bool:
        return not self._parts

    def add(self, run: Run) -> None:
        if self._parts and isinstance(last := self._parts[-1], Run) and last.is_over:
            self._parts.pop()
            _write(last, self._last_file())
        self._parts.append(run)

    def put_first(self, earlier: RecordBuffer) -> None:
        """Takes over its records."""
        self._parts[:0] = earlier._parts
        earlier._parts = []

    def write_to(self, file: IO[bytes]) -> None:
        for part in self._parts:
            if isinstance(part, Run):
                _write(part, file)
            else:
                part.seek(0)
                shutil.copyfileobj(part, file)

    def close(self) -> None:
        for part in self._parts:
            part.close()

    def _last_file(self) -> IO[bytes]:
        if self._parts and not isinstance(last := self._parts[-1], Run):
            return last
        file = spill_file(self._folder)
        self._parts.append(file)
        return file


def _write(run: Run, file: IO[bytes]) -> None:
    for record in run.records():
        write_record(file, record)
    run.close()
