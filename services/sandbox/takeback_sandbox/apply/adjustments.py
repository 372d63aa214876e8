"""Where an Apply wrote something else than it was sent. With what it was sent, that tells exactly what it wrote.

They are stored before anything is written, as the messages that `ReadAdjustments` streams.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

import sqlalchemy as sa

from takeback.sandbox.v1.transfer_pb2 import ReadAdjustmentsResponse
from takeback.type.v1 import change_pb2
from takeback_sandbox.entries import FILE, Change, Entry
from takeback_sandbox.errors import path_failed
from takeback_sandbox.files.folder import BLOCK_BYTES, Folder
from takeback_sandbox.sandbox import Content
from takeback_sandbox.store.tables import adjustments, applies
from takeback_sandbox.workspaces.messages import entry_message
from takeback_shared.db.database import Database
from takeback_shared.errors import NotFoundError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason


@dataclass(frozen=True)
class Adjusted:
    """One folder's adjustments. A change with neither entry stands for a path that was left as it was."""

    resource: str
    top: Path
    changes: list[Change]
    content: Content


def adjustments_of(sent: Sequence[Change], writes: Sequence[Change]) -> list[Change]:
    written = {write.path for write in writes}
    as_sent = set(sent)
    left = [Change(change.path, None, None) for change in sent if change.path not in written]
    return left + [write for write in writes if write not in as_sent]


class Adjustments:
    def __init__(self, database: Database) -> None:
        self._database = database

    def store(self, attempt_id: str, folders: Sequence[Adjusted], sent: Mapping[str, list[Change]]) -> None:
        """The real folders must not be written yet, since the content of what is replaced is read from there."""
        for number, message in enumerate(_packed(_parts(folders, sent))):
            with self._database.write() as connection:
                row = {"attempt_id": attempt_id, "number": number, "body": message.SerializeToString()}
                connection.execute(adjustments.insert(), row)
            fault_point("sandbox.apply.adjustments")

    def read(self, apply_id: str) -> Iterator[ReadAdjustmentsResponse]:
        with self._database.read() as connection:
            attempt_id = connection.scalar(sa.select(applies.c.attempt_id).filter_by(apply_id=apply_id))
        if attempt_id is None:
            raise NotFoundError(
                Reason.APPLY_NOT_FOUND, "The sandbox service has no record of this Apply. It keeps one for a week."
            )
        for number in count():
            with self._database.read() as connection:
                body = connection.scalar(sa.select(adjustments.c.body).filter_by(attempt_id=attempt_id, number=number))
            if body is None:
                return
            yield ReadAdjustmentsResponse.FromString(body)


def _parts(folders: Sequence[Adjusted], sent: Mapping[str, list[Change]]) -> Iterator[ReadAdjustmentsResponse]:
    for folder in folders:
        for path, old, new in folder.changes:
            change = change_pb2.Change(
                resource=folder.resource, path=path, old_entry=entry_message(old), new_entry=entry_message(new)
            )
            yield ReadAdjustmentsResponse(changes=[change])
    known = {entry.data for changes in sent.values() for _, *entries in changes for entry in entries if entry}
    for folder in folders:
        with Folder(folder.top) as real:
            for path, old, new in folder.changes:
                if old is not None and old.kind == FILE and old.data not in known:
                    known.add(old.data)
                    try:
                        yield from _pieces(old, real.open(path))
                    except OSError as failure:
                        raise path_failed("read", path, failure) from None
                if new is not None and new.kind == FILE and new.data not in known:
                    known.add(new.data)
                    yield from _pieces(new, folder.content.open(new.data))


def _pieces(entry: Entry, file: BinaryIO) -> Iterator[ReadAdjustmentsResponse]:
    """If the file has changed since the merge, the swap finds that and writes nothing."""
    with file:
        while data := file.read(BLOCK_BYTES):
            yield ReadAdjustmentsResponse(pieces=[change_pb2.ContentPiece(content_id=entry.data, data=data)])
    yield ReadAdjustmentsResponse(pieces=[change_pb2.ContentPiece(content_id=entry.data, last=True)])


def _packed(parts: Iterator[ReadAdjustmentsResponse]) -> Iterator[ReadAdjustmentsResponse]:
    message = ReadAdjustmentsResponse()
    size = 0
    for part in parts:
        message.MergeFrom(part)
        size += part.ByteSize()
        if size >= BLOCK_BYTES:
            yield message
            message = ReadAdjustmentsResponse()
            size = 0
    if size:
        yield message
