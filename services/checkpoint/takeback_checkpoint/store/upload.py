"""Takes one capture's new content into the store, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable

import sqlalchemy as sa
from blake3 import blake3
from pyfastcdc import FastCDC

from takeback_checkpoint.store import frames
from takeback_checkpoint.store.content import File
from takeback_checkpoint.store.frames import MAX_BLOB, Frame, Kind
from takeback_checkpoint.store.holdings import Holdings
from takeback_checkpoint.store.objects import PACK_BYTES, Objects
from takeback_shared.errors import AbortedError
from takeback_shared.paths import path_in_message

# Up to this much goes into the checkpoint's own transaction, which saves a pack's syncs and a second commit.
_INLINE_BYTES = 256 << 10
_PACK_OBJECTS = 10_000
_CUT_BYTES = 8 << 20


class Upload:
    """Packs are recorded as they fill, so a capture that is cut short leaves the next one less to do."""

    def __init__(self, objects: Objects, sweeps: int) -> None:
        self._objects = objects
        self._sweeps = sweeps
        self._holdings = Holdings(objects)
        self._compressor = frames.compressor()
        self._blobs: dict[bytes, Frame] = {}
        self._blob_bytes = 0
        self._inline: dict[bytes, Frame] = {}
        self.stored_bytes = 0

    def lacking(self, ids: Iterable[bytes]) -> set[bytes]:
        return self._holdings.lacking(key for key in ids if key not in self._blobs and key not in self._inline)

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
                "WORKSPACE_CHANGED",
                f"{path_in_message(file.path)} changed as it was being saved. Stop what writes to it, and try again.",
            )
        if size <= MAX_BLOB:
            self._add_blob(file.content_id, b"".join(buffer))
        else:
            self._cut(b"".join(buffer), chunks, final=True)
            self._inline[file.content_id] = self._frame(Kind.CHUNK_LIST, b"".join(chunks))

    def add_node(self, node_id: bytes, data: bytes) -> None:
        self._inline[node_id] = self._frame(Kind.NODE, data)

    def finish(self) -> None:
        """Makes durable all that is too much for the checkpoint's transaction."""
        if self._blob_bytes > _INLINE_BYTES:
            self._flush()

    def commit(self, connection: sa.Connection) -> None:
        self._objects.put(connection, self._blobs | self._inline)

    def _cut(self, data: bytes, chunks: list[bytes], *, final: bool) -> bytes:
        """Stores the chunks of `data`, and returns its tail, whose end is not known until more has come."""
        chunker = FastCDC(MAX_BLOB // 4, min_size=MAX_BLOB // 16, max_size=MAX_BLOB)
        parts = [bytes(chunk.data) for chunk in chunker.cut_buf(data)]
        tail = b"" if final else parts.pop()
        ids = [blake3(part).digest() for part in parts]
        lacking = self.lacking(ids)
        for chunk_id, part in dict(zip(ids, parts, strict=True)).items():
            if chunk_id in lacking:
                self._add_blob(chunk_id, part)
        chunks += ids
        return tail

    def _add_blob(self, object_id: bytes, data: bytes) -> None:
        frame = self._blobs[object_id] = self._frame(Kind.BLOB, data)
        self._blob_bytes += len(frame.data)
        if self._blob_bytes >= PACK_BYTES or len(self._blobs) >= _PACK_OBJECTS:
            self._flush()

    def _frame(self, kind: Kind, data: bytes) -> Frame:
        # The result keeps the buffer that was sized for the worst case, so it is copied to one that fits.
        frame = Frame(kind, len(data), bytes(memoryview(self._compressor.compress(data))))
        self.stored_bytes += len(frame.data)
        return frame

    def _flush(self) -> None:
        self._objects.put_pack(self._blobs, self._sweeps)
        self._blobs, self._blob_bytes = {}, 0
