"""Takes one capture's new content into the store, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import sqlalchemy as sa
from blake3 import blake3
from pyfastcdc import FastCDC

from takeback_checkpoint.store import frames
from takeback_checkpoint.store.content import File
from takeback_checkpoint.store.frames import MAX_BLOB, Frame, Kind
from takeback_checkpoint.store.holdings import Holdings
from takeback_checkpoint.store.objects import Objects
from takeback_checkpoint.store.packer import Packer
from takeback_shared.errors import AbortedError
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason

_CUT_BYTES = 8 << 20


class Upload:
    def __init__(self, objects: Objects, sweeps: int) -> None:
        self._objects = objects
        self._holdings = Holdings(objects)
        self._packer = Packer(objects, sweeps)
        self._chunk_lists: dict[bytes, bytes] = {}
        self._inline: dict[bytes, Frame] = {}

    @property
    def pack_ids(self) -> set[str]:
        """The packs that it has written or relied on."""
        return self._packer.pack_ids | self._holdings.pack_ids

    @property
    def stored_bytes(self) -> int:
        return self._packer.packed_bytes + sum(len(frame.data) for frame in self._inline.values())

    def lacking(self, ids: Iterable[bytes]) -> set[bytes]:
        unrecorded = self._packer.unrecorded
        return self._holdings.lacking(key for key in ids if key not in unrecorded and key not in self._chunk_lists)

    def add_file(self, file: File, pieces: Iterable[bytes]) -> None:
        """Stores the bytes, if they are the ones that `file` names."""
        digest = blake3()
        size = 0
        buffer: list[bytes] = []
        cut_at = _CUT_BYTES
        chunks: list[bytes] = []
        for data in pieces:
            digest.update(data)
            size += len(data)
            buffer.append(data)
            if size >= cut_at:
                buffer = [self._cut(b"".join(buffer), chunks, final=False)]
                cut_at = size + _CUT_BYTES
        if (digest.digest(), size) != (file.content_id, file.size):
            raise AbortedError(
                Reason.WORKSPACE_CHANGED,
                f"{path_in_message(file.path)} changed as it was being saved. Stop what writes to it, and try again.",
            )
        if size <= MAX_BLOB:
            self._packer.add(file.content_id, b"".join(buffer))
        else:
            self._cut(b"".join(buffer), chunks, final=True)
            self._chunk_lists[file.content_id] = b"".join(chunks)

    def finish(self, nodes: Mapping[bytes, bytes]) -> None:
        """Makes durable all that is too much for the checkpoint's transaction."""
        self._inline = self._packer.finish()
        self._inline |= frames.compress(Kind.CHUNK_LIST, self._chunk_lists) | frames.compress(Kind.NODE, nodes)

    def commit(self, connection: sa.Connection) -> None:
        self._objects.put(connection, self._inline)

    def close(self) -> None:
        self._packer.close()

    def _cut(self, data: bytes, chunks: list[bytes], *, final: bool) -> bytes:
        """Stores the chunks of `data`, and returns its tail, whose end is not known until more has come."""
        chunker = FastCDC(MAX_BLOB // 4, min_size=MAX_BLOB // 16, max_size=MAX_BLOB)
        parts = [bytes(chunk.data) for chunk in chunker.cut_buf(data)]
        tail = b"" if final else parts.pop()
        ids = [blake3(part).digest() for part in parts]
        lacking = self.lacking(ids)
        for chunk_id, part in dict(zip(ids, parts, strict=True)).items():
            if chunk_id in lacking:
                self._packer.add(chunk_id, part)
        chunks += ids
        return tail
