"""Compresses blobs and writes them in packs, while the caller goes on receiving more."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from takeback_checkpoint.store import frames
from takeback_checkpoint.store.frames import Frame, ObjectKind
from takeback_checkpoint.store.objects import PACK_BYTES, ObjectStore

# Up to this much goes into the checkpoint's own transaction, which saves a pack's syncs and a second commit.
_INLINE_BYTES = 256 << 10
_PACK_OBJECTS = 10_000
_BATCH_BYTES = 2 << 20
_BATCH_OBJECTS = 1000
_BATCHES_AT_ONCE = 2


class _PackWrite(NamedTuple):
    pack_id: Future[str]
    object_ids: list[bytes]


class Packer:
    """Holds at most three batches and two packs. A small capture starts no thread.

    Packs are recorded as they fill, so a capture that is cut short leaves the next one less to do.
    """

    def __init__(self, objects: ObjectStore, sweeps: int) -> None:
        self._objects = objects
        self._sweeps = sweeps
        self._compressors = ThreadPoolExecutor(_BATCHES_AT_ONCE, "compressor")
        # A thread's allocator keeps about as much as it once needed, so only one thread ever holds a whole pack.
        self._writer = ThreadPoolExecutor(1, "packer")
        self._batch: dict[bytes, bytes] = {}
        self._batch_bytes = 0
        self._compressing: deque[Future[dict[bytes, Frame]]] = deque()
        self._pack: dict[bytes, Frame] = {}
        self._pack_bytes = 0
        self._writing: _PackWrite | None = None
        self.unrecorded: set[bytes] = set()
        """The blobs that were added and have no row yet."""
        self.pack_ids: set[str] = set()
        self.packed_bytes = 0

    def add(self, object_id: bytes, data: bytes) -> None:
        self.unrecorded.add(object_id)
        self._batch[object_id] = data
        self._batch_bytes += len(data)
        if self._batch_bytes >= _BATCH_BYTES or len(self._batch) >= _BATCH_OBJECTS:
            if len(self._compressing) == _BATCHES_AT_ONCE:
                self._collect(self._compressing.popleft().result())
            self._compressing.append(self._compressors.submit(frames.compress, ObjectKind.BLOB, self._batch))
            self._batch = {}
            self._batch_bytes = 0

    def finish(self) -> dict[bytes, Frame]:
        """Makes all blobs durable, but for a small remainder, which it returns."""
        while self._compressing:
            self._collect(self._compressing.popleft().result())
        self._collect(frames.compress(ObjectKind.BLOB, self._batch))
        if self._pack_bytes > _INLINE_BYTES:
            self._write()
        self._await_write()
        return self._pack

    def close(self) -> None:
        self._compressors.shutdown(cancel_futures=True)
        self._writer.shutdown(cancel_futures=True)

    def _collect(self, compressed: dict[bytes, Frame]) -> None:
        self._pack |= compressed
        self._pack_bytes += sum(len(frame.data) for frame in compressed.values())
        if self._pack_bytes >= PACK_BYTES or len(self._pack) >= _PACK_OBJECTS:
            self._write()

    def _write(self) -> None:
        self._await_write()
        pack_id = self._writer.submit(self._objects.put_pack, self._pack, self._sweeps)
        self._writing = _PackWrite(pack_id, list(self._pack))
        self.packed_bytes += self._pack_bytes
        self._pack = {}
        self._pack_bytes = 0

    def _await_write(self) -> None:
        if self._writing is not None:
            self.pack_ids.add(self._writing.pack_id.result())
            self.unrecorded.difference_update(self._writing.object_ids)
            self._writing = None
