"""Takes one capture's new content into the store, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import sqlalchemy as sa
from blake3 import blake3
from pyfastcdc import FastCDC

from takeback_checkpoint.store import frames
from takeback_checkpoint.store.content import StoredFile
from takeback_checkpoint.store.frames import MAX_BLOB_BYTES, Frame, ObjectKind
from takeback_checkpoint.store.objects import ObjectStore
from takeback_checkpoint.store.packer import Packer
from takeback_checkpoint.store.presence_check import PresenceCheck
from takeback_shared.errors import AbortedError
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason

_CUT_BYTES = 8 << 20


class Upload:
    def __init__(self, objects: ObjectStore, sweeps: int) -> None:
        self._objects = objects
        self._presence = PresenceCheck(objects)
        self._packer = Packer(objects, sweeps)
        self._chunk_lists: dict[bytes, bytes] = {}
        self._inline: dict[bytes, Frame] = {}

    @property
    def pack_ids(self) -> set[str]:
        """The packs that it has written or relied on."""
        return self._packer.pack_ids | self._presence.pack_ids

    @property
    def stored_bytes(self) -> int:
        return self._packer.packed_bytes + sum(len(frame.data) for frame in self._inline.values())

    def lacking(self, ids: Iterable[bytes]) -> set[bytes]:
        """The ids that are neither in the store nor in this upload."""
        unrecorded = self._packer.unrecorded
        not_added = (each for each in ids if each not in unrecorded and each not in self._chunk_lists)
        return self._presence.lacking(not_added)

    def add_file(self, file: StoredFile, pieces: Iterable[bytes]) -> None:
        """Stores the bytes, if they are the ones that `file` names."""
        digest = blake3()
        size = 0
        buffer: list[bytes] = []
        cut_at = _CUT_BYTES
        chunk_ids: list[bytes] = []
        for data in pieces:
            digest.update(data)
            size += len(data)
            buffer.append(data)
            if size >= cut_at:
                buffer = [self._store_chunks(b"".join(buffer), chunk_ids, final=False)]
                cut_at = size + _CUT_BYTES
        if digest.digest() != file.content_id or size != file.size:
            raise AbortedError(
                Reason.WORKSPACE_CHANGED,
                f"{path_in_message(file.path)} changed as it was being saved. Stop what writes to it, and try again.",
            )
        if size <= MAX_BLOB_BYTES:
            self._packer.add(file.content_id, b"".join(buffer))
        else:
            self._store_chunks(b"".join(buffer), chunk_ids, final=True)
            self._chunk_lists[file.content_id] = b"".join(chunk_ids)

    def finish(self, nodes: Mapping[bytes, bytes]) -> None:
        """Makes durable all that is too much for the checkpoint's transaction."""
        self._inline = self._packer.finish()
        self._inline |= frames.compress(ObjectKind.CHUNK_LIST, self._chunk_lists)
        self._inline |= frames.compress(ObjectKind.NODE, nodes)

    def commit(self, connection: sa.Connection) -> None:
        """Stores the rest, in the checkpoint's transaction."""
        self._objects.put(connection, self._inline)

    def close(self) -> None:
        self._packer.close()

    def _store_chunks(self, data: bytes, chunk_ids: list[bytes], *, final: bool) -> bytes:
        """Adds the chunks' ids to `chunk_ids`. Returns the last chunk unless `final`, since more data may extend it."""
        chunker = FastCDC(MAX_BLOB_BYTES // 4, min_size=MAX_BLOB_BYTES // 16, max_size=MAX_BLOB_BYTES)
        parts = [bytes(chunk.data) for chunk in chunker.cut_buf(data)]
        tail = b"" if final else parts.pop()
        ids = [blake3(part).digest() for part in parts]
        lacking = self.lacking(ids)
        for chunk_id, part in dict(zip(ids, parts, strict=True)).items():
            if chunk_id in lacking:
                self._packer.add(chunk_id, part)
        chunk_ids.extend(ids)
        return tail
