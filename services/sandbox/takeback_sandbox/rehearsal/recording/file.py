"""Reads and writes the records of a recording."""

from __future__ import annotations

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from google.protobuf import proto

from takeback.sandbox.v1.recording_pb2 import Record, RecordedRequest, RecordingHeader
from takeback_shared.db.stored import unknown_format


def write_record(file: IO[bytes], record: Record) -> None:
    proto.serialize_length_prefixed(record, cast(io.BytesIO, file))


def read_records(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        while (record := proto.parse_length_prefixed(Record, cast(io.BytesIO, file))) is not None:
            if record.WhichOneof("kind") is None:
                raise unknown_format("A rehearsal's recording", "a kind of record")
            yield record


def header_of(path: Path) -> RecordingHeader:
    return next(read_records(path)).header


def requests_in(path: Path) -> Iterator[RecordedRequest]:
    return (record.request for record in read_records(path) if record.HasField("request"))
