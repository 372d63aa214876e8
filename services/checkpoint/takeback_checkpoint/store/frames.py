"""The kinds of stored object, and how each is compressed and checked."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import NamedTuple

import zstandard
from blake3 import blake3

from takeback_checkpoint.damage import DamagedError
from takeback_checkpoint.tree import nodes
from takeback_checkpoint.tree.entries import ID_BYTES

# The longest blob. A longer file is a list of chunks, each of which is a blob.
MAX_BLOB = 1 << 20
MISMATCH = "does not match its hash"


class Kind(enum.IntEnum):
    BLOB = 1
    CHUNK_LIST = 2
    NODE = 3


class Frame(NamedTuple):
    """An object, compressed. `size` is its length before."""

    kind: int
    size: int
    data: bytes


class Plain(NamedTuple):
    """An object that was read and checked."""

    kind: int
    data: bytes

    def chunks(self) -> list[bytes]:
        """The blobs that it refers to."""
        if self.kind != Kind.CHUNK_LIST:
            return []
        return [self.data[at : at + ID_BYTES] for at in range(0, len(self.data), ID_BYTES)]


def compress(kind: Kind, plain: Mapping[bytes, bytes]) -> dict[bytes, Frame]:
    """Compresses many objects in one call, so that the GIL is given up and waited for only once."""
    # A chunk list is named by its file's hash, so the frame's checksum is its only one.
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    # The batch call refuses input that is all empty.
    many = any(plain.values())
    compressed = compressor.multi_compress_to_buffer(list(plain.values())) if many else None
    return {
        key: Frame(kind, len(data), compressed[number].tobytes() if compressed else compressor.compress(data))
        for number, (key, data) in enumerate(plain.items())
    }


def expand(decompressor: zstandard.ZstdDecompressor, object_id: bytes, frame: Frame) -> Plain | DamagedError:
    if not frame.data:
        return DamagedError("is missing or cut short")
    try:
        # A damaged header could ask for any amount of memory.
        if zstandard.frame_content_size(frame.data) != frame.size:
            return DamagedError(MISMATCH)
        data = decompressor.decompress(frame.data)
    except zstandard.ZstdError:
        return DamagedError("is cut short or corrupt")
    if frame.kind == Kind.CHUNK_LIST:
        return Plain(frame.kind, data)
    found = nodes.node_id(data) if frame.kind == Kind.NODE else blake3(data).digest()
    return Plain(frame.kind, data) if found == object_id else DamagedError(MISMATCH)
