"""The file that takes a copy's transactions until the next cut."""

from __future__ import annotations

import shutil
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from takeback.sandbox.v1.recording_pb2 import Record, RecordedTransaction, SequenceRange
from takeback_sandbox.rehearsal.proxy.buffer import RecordBuffer
from takeback_sandbox.rehearsal.proxy.run import spill_file
from takeback_sandbox.rehearsal.recording.file import write_record

_PIECE_BYTES = 1 << 20


@dataclass
class _Place:
    transaction: RecordedTransaction
    records: RecordBuffer
    offset: int


class RecordingFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("wb+")
        self._end_of_writes = 0
        self._reserved: dict[RecordBuffer, _Place] = {}
        self.wasted: list[SequenceRange] = []
        """It goes before the next write, or after the last."""

    @property
    def has_writes(self) -> bool:
        return self._end_of_writes > 0

    def add(self, transaction: RecordedTransaction, records: RecordBuffer) -> None:
        if not transaction.only_reads:
            self._write_wasted()
        self._write(transaction, records)
        if not transaction.only_reads:
            self._end_of_writes = self._file.tell()

    def reserve(self, transaction: RecordedTransaction, records: RecordBuffer) -> None:
        """For queries that see the rows as they are now, and whose client has yet to read them all."""
        self._reserved[records] = _Place(transaction, records, self._file.tell())

    def release(self, records: RecordBuffer) -> None:
        self._reserved.pop(records, None)

    def fill(self, buffers: Iterable[RecordBuffer]) -> None:
        """Puts each in its place, unless a cut has taken that. They come in the order of their reservations."""
        places = [self._reserved.pop(records) for records in buffers if records in self._reserved]
        if not places:
            return
        offsets = [place.offset for place in places]
        growth = [0]
        with spill_file(self._path.parent) as later:
            self._file.seek(offsets[0])
            shutil.copyfileobj(self._file, later)
            self._file.seek(offsets[0])
            later.seek(0)
            for place in places:
                self._copy_from(later, until=place.offset - offsets[0])
                self._write(place.transaction, place.records)
                growth.append(self._file.tell() - place.offset)
            shutil.copyfileobj(later, self._file)
        self._end_of_writes += growth[bisect_left(offsets, self._end_of_writes)]
        for other in self._reserved.values():
            other.offset += growth[bisect_left(offsets, other.offset)]

    def take(self, target: Path) -> None:
        """Moves the recording out, less the queries after its last write, and starts a new one."""
        self.fill(list(self._reserved))
        if self.has_writes:
            self._file.seek(self._end_of_writes)
            self._write_wasted()
            self._file.truncate()
        self._file.close()
        self._path.rename(target)
        self._file = self._path.open("wb+")
        self._end_of_writes = 0
        self.wasted = []

    def close(self) -> None:
        self._reserved.clear()
        self._file.close()

    def _copy_from(self, source: IO[bytes], until: int) -> None:
        while piece := source.read(min(_PIECE_BYTES, until - source.tell())):
            self._file.write(piece)

    def _write(self, transaction: RecordedTransaction, records: RecordBuffer) -> None:
        write_record(self._file, Record(transaction=transaction))
        records.write_to(self._file)

    def _write_wasted(self) -> None:
        for each in self.wasted:
            write_record(self._file, Record(wasted=each))
        self.wasted = []
