"""A plan's part of the server's write-ahead log, as a chain of pieces that follow on from its base.

A piece lies within one segment. Its name has its position, and a hash of the base and of all pieces before it. So two
branches of a plan never share a name, and need no timelines.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from takeback_sandbox.entries import Entry, Owner
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.rehearsal.copies.base import Base, hand_over
from takeback_sandbox.rehearsal.copies.server import DATA

_SEGMENT_BYTES = 16 << 20


class LogEnd(NamedTuple):
    position: int
    history: str

    @classmethod
    def of_base(cls, base: Base) -> LogEnd:
        return cls(base.about.log_start, base.base_id)

    @property
    def next_name(self) -> str:
        return f"{self.position:016X}-{self.history}"

    def after(self, piece: Entry) -> LogEnd:
        return LogEnd(self.position + piece.size, blake3(self.history.encode() + piece.data).hexdigest(16))


def end_of(base: Base, pieces: Mapping[str, Entry]) -> LogEnd | None:
    """None unless they all follow on from the base."""
    end = LogEnd.of_base(base)
    for name in sorted(pieces):
        if name != end.next_name:
            return None
        end = end.after(pieces[name])
    return end


def write_segments(files: Path, start: int, pieces: Iterable[Path], owner: Owner) -> None:
    """Puts pieces into a data folder that no server has used, so that recovery ends where they do."""
    position = start
    for piece in pieces:
        segment = files / _segment_at(position)
        data = piece.read_bytes()
        with open(os.open(segment, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(position % _SEGMENT_BYTES)
            file.write(data)
            file.truncate()
            file.truncate(_SEGMENT_BYTES)
        hand_over(segment, owner)
        position += len(data)


def read_segments(files: Path, start: int, end: int) -> Iterator[bytes]:
    """The pieces between two positions, from a running server's data folder."""
    with Folder(files) as folder:
        while start < end:
            offset = start % _SEGMENT_BYTES
            size = min(end - start, _SEGMENT_BYTES - offset)
            with folder.open(_segment_at(start).encode()) as segment:
                data = os.pread(segment.fileno(), size, offset)
            if len(data) != size:
                raise FileNotFoundError(_segment_at(start))
            yield data
            start += size


def _segment_at(position: int) -> str:
    high, low = divmod(position // _SEGMENT_BYTES, 256)
    return f"{DATA}/pg_wal/00000001{high:08X}{low:08X}"
