"""What a command has printed: all of it in a file for its followers, and its two ends in memory for its result."""

from __future__ import annotations

import os
import threading
from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.host import linux
from takeback_sandbox.process.masking import SecretMasker
from takeback_shared.contracts.output import OutputExcerpt

PIECE_BYTES = 1 << 20
_POLL_SECONDS = 0.5
_MOST_SWITCHES = 1_000_000


class Piece(NamedTuple):
    data: bytes
    is_error: bool
    skipped: int = 0
    """How many bytes before it are no longer kept."""


class OutputLog:
    """One thread adds to it, and any number follow it. Each has its own place in the file, so none waits for another.

    Masking comes before all else, so that no cut can expose part of a secret.
    """

    def __init__(self, path: Path, secrets: Collection[bytes], keep_last: int | None = None) -> None:
        """With `keep_last`, it frees the start of its file whenever more than so many bytes are in it."""
        self._path = path
        self._keep_last = keep_last
        self._kept_from = 0
        self._maskers = {is_error: SecretMasker(secrets) for is_error in (False, True)}
        self._switches = array("Q")
        """The offsets at which standard error begins, ends, begins again and so on."""
        self._excerpt = OutputExcerpt()
        self._changed = threading.Condition()
        self._file: int | None = None
        self._size_on_disk = 0
        self._write_failure: OSError | None = None
        self._size_at_result: int | None = None
        self._is_closed = False
        self.size = 0

    @property
    def kept_size(self) -> int:
        return self.size - self._kept_from

    def add(self, data: bytes, *, is_error: bool = False) -> None:
        self._append(self._maskers[is_error].mask(data), is_error)

    def add_note(self, note: str) -> None:
        self.flush()
        self._append(f"\n[takeback: {note}]\n".encode(), is_error=True)

    def flush(self) -> None:
        """For when the command can print no more."""
        for is_error, masker in self._maskers.items():
            self._append(masker.finish(), is_error)

    def cut_for_result(self) -> tuple[bytes, bool]:
        """The output so far, and whether its middle was left out. It can be taken once."""
        with self._changed:
            self._size_at_result = self.size
            self._changed.notify_all()
        return self._excerpt.take()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def read_so_far(self, offset: int) -> Iterator[Piece]:
        size = self.size
        return self._follow(offset, lambda: size, is_wanted=lambda: True)

    def follow_until_result(self, offset: int, is_wanted: Callable[[], bool]) -> Iterator[Piece]:
        return self._follow(offset, lambda: self._size_at_result, is_wanted)

    def follow_until_closed(self, offset: int, is_wanted: Callable[[], bool]) -> Iterator[Piece]:
        return self._follow(offset, lambda: None, is_wanted)

    def _append(self, data: bytes, is_error: bool) -> None:
        if not data:
            return
        was_error = len(self._switches) % 2 == 1
        if is_error != was_error and len(self._switches) < _MOST_SWITCHES:
            self._switches.append(self.size)
        if self._size_at_result is None:
            self._excerpt.add(data)
        if self._write_failure is None:
            try:
                self._write(data)
            except OSError as failure:
                # A command may fill the disk and still have a result. Only its followers are told.
                self._write_failure = failure
        with self._changed:
            self.size += len(data)
            self._changed.notify_all()

    def _write(self, data: bytes) -> None:
        if self._file is None:
            self._path.parent.mkdir(exist_ok=True)
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        waiting = memoryview(data)
        while waiting:
            written = os.write(self._file, waiting)
            self._size_on_disk += written
            waiting = waiting[written:]
        if self._keep_last is not None and self._size_on_disk - self._kept_from > self._keep_last:
            self._kept_from = self._size_on_disk - self._keep_last // 2
            linux.free_start(self._file, self._kept_from)

    def _follow(self, offset: int, end: Callable[[], int | None], is_wanted: Callable[[], bool]) -> Iterator[Piece]:
        """`end` says where to stop, once that is known."""
        if not self._wait_for_more(offset, end, is_wanted):
            return
        if self._write_failure and offset >= self._size_on_disk:
            raise self._write_failure
        skipped = 0
        with self._path.open("rb", buffering=0) as file:
            while available := self._wait_for_more(offset, end, is_wanted):
                passed = bisect_right(self._switches, offset)
                if passed < len(self._switches):
                    available = min(available, self._switches[passed] - offset)
                data = os.pread(file.fileno(), min(available, PIECE_BYTES), offset)
                if (freed := self._kept_from - offset) > 0:
                    skipped += freed
                    offset += freed
                    continue
                if not data:
                    raise self._write_failure or FileNotFoundError(self._path)
                offset += len(data)
                yield Piece(data, passed % 2 == 1, skipped)
                skipped = 0

    def _wait_for_more(self, offset: int, end: Callable[[], int | None], is_wanted: Callable[[], bool]) -> int:
        """How many bytes there are to read. 0 at the end."""
        with self._changed:
            while is_wanted():
                stop_at = end()
                if stop_at is not None:
                    return max(stop_at - offset, 0)
                if self.size > offset or self._is_closed:
                    return max(self.size - offset, 0)
                self._changed.wait(_POLL_SECONDS)
        return 0


def read_log(path: Path, offset: int) -> Iterator[Piece]:
    """Reads the file of a command that this service no longer knows."""
    with path.open("rb", buffering=0) as file:
        while data := os.pread(file.fileno(), PIECE_BYTES, offset):
            offset += len(data)
            yield Piece(data, is_error=False)
