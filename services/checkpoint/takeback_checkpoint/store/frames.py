"""The kinds of stored object, and how each is compressed and checked."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import NamedTuple

import zstandard
from blake3 import blake3

from takeback_checkpoint.errors import DamagedError
from takeback_checkpoint.tree import nodes
from takeback_checkpoint.tree.entries import ID_BYTES

# The longest blob. A longer file is a list of chunks, each of which is a blob.
MAX_BLOB_BYTES = 1 << 20
HASH_MISMATCH = "does not match its hash"


class ObjectKind(enum.IntEnum):
    BLOB = 1
    CHUNK_LIST = 2
    NODE = 3


class Frame(NamedTuple):
    """An object, compressed. `size` is its length before."""

    kind: int
    size: int
    data: bytes


class PlainObject(NamedTuple):
    """An object that was read and checked."""

    kind: int
    data: bytes

    def chunk_ids(self) -> list[bytes]:
        """The blobs that it refers to."""
        if self.kind != ObjectKind.CHUNK_LIST:
            return []
        return [self.data[at : at + ID_BYTES] for at in range(0, len(self.data), ID_BYTES)]


def compress(kind: ObjectKind, plain: Mapping[bytes, bytes]) -> dict[bytes, Frame]:
    """Compresses many objects in one call, so that the GIL is given up and waited for only once."""
    # A chunk list is named by its file's hash, so the frame's checksum is its only one.
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    if any(plain.values()):
        buffers = compressor.multi_compress_to_buffer(list(plain.values()))
        compressed = [buffers[number].tobytes() for number in range(len(plain))]
    else:
        # The call above refuses input that is all empty.
        compressed = [compressor.compress(data) for data in plain.values()]
    return {
        object_id: Frame(kind, len(data), frame)
        for (object_id, data), frame in zip(plain.items(), compressed, strict=True)
    }


def decompress(decompressor: zstandard.ZstdDecompressor, object_id: bytes, frame: Frame) -> PlainObject | DamagedError:
    if not frame.data:
        return DamagedError("is missing or cut short")
    try:
        # A damaged header could ask for any amount of memory.
        if zstandard.frame_content_size(frame.data) != frame.size:
            return DamagedError(HASH_MISMATCH)
        data = decompressor.decompress(frame.data)
    except zstandard.ZstdError:
        return DamagedError("is cut short or corrupt")
    if frame.kind == ObjectKind.CHUNK_LIST:
        return PlainObject(frame.kind, data)
    found = nodes.node_id(data) if frame.kind == ObjectKind.NODE else blake3(data).digest()
    if found != object_id:
        return DamagedError(HASH_MISMATCH)
    return PlainObject(frame.kind, data)
