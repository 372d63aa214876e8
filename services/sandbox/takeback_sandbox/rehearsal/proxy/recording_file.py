"""The file that takes a copy's transactions until the next cut."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from takeback.sandbox.v1.recording_pb2 import Record, RecordedTransaction, SequenceRange
from takeback_sandbox.rehearsal.proxy.buffer import RecordBuffer
from takeback_sandbox.rehearsal.proxy.run import spill_file
from takeback_sandbox.rehearsal.recording.file import write_record


@dataclass
class _Place:
    transaction: RecordedTransaction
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

    @property
    def has_reservations(self) -> bool:
        return bool(self._reserved)

    def add(self, transaction: RecordedTransaction, records: RecordBuffer) -> None:
        if not transaction.only_reads:
            self._write_wasted()
        self._write(transaction, records)
        if not transaction.only_reads:
            self._end_of_writes = self._file.tell()

    def reserve(self, transaction: RecordedTransaction, records: RecordBuffer) -> None:
        """For queries that see the rows as they are now, and whose client has yet to read them all."""
        self._reserved[records] = _Place(transaction, self._file.tell())

    def fill(self, records: RecordBuffer) -> None:
        """Puts them in their place, unless a cut has taken that."""
        place = self._reserved.pop(records, None)
        if place is None:
            return
        with spill_file(self._path.parent) as later:
            self._file.seek(place.offset)
            shutil.copyfileobj(self._file, later)
            self._file.seek(place.offset)
            self._write(place.transaction, records)
            size = self._file.tell() - place.offset
            later.seek(0)
            shutil.copyfileobj(later, self._file)
        if self._end_of_writes > place.offset:
            self._end_of_writes += size
        for other in self._reserved.values():
            if other.offset > place.offset:
                other.offset += size

    def take(self, target: Path) -> None:
        """Moves the recording out, less the queries after its last write, and starts a new one."""
        for records in list(self._reserved):
            self.fill(records)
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

    def _write(self, transaction: RecordedTransaction, records: RecordBuffer) -> None:
        write_record(self._file, Record(transaction=transaction))
        records.write_to(self._file)

    def _write_wasted(self) -> None:
        for each in self.wasted:
            write_record(self._file, Record(wasted=each))
        self.wasted = []
