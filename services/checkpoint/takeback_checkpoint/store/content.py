"""Reads files and tree nodes back out of the store."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from blake3 import blake3
from cachetools import LRUCache

from takeback_checkpoint.batches import batches
from takeback_checkpoint.errors import DamagedError
from takeback_checkpoint.store.frames import HASH_MISMATCH, MAX_BLOB_BYTES, ObjectKind, PlainObject
from takeback_checkpoint.store.objects import IDS_PER_QUERY, ObjectStore
from takeback_checkpoint.tree import entries, nodes
from takeback_checkpoint.tree.nodes import Node
from takeback_checkpoint.tree.tree_store import TreeStore

READ_AHEAD_BYTES = 8 << 20
# Each takes about 200 bytes.
CACHED_ENTRIES = 200_000
_OFTEN_READ_BYTES = 8 * MAX_BLOB_BYTES


class StoredFile(NamedTuple):
    content_id: bytes
    size: int
    path: bytes
    """Names the file in errors."""

    @classmethod
    def of(cls, entry: entries.Entry, path: bytes) -> StoredFile:
        return cls(entries.object_id(entry), entries.size(entry), path)


class FilePiece(NamedTuple):
    file: StoredFile
    data: bytes
    last: bool
    """A file's last piece comes only once the whole file has been checked against its hash."""


class ContentReader:
    def __init__(self, objects: ObjectStore) -> None:
        self.objects = objects
        # A node never changes, so this is never stale. It says nothing about what is stored.
        self._nodes: LRUCache[bytes, Node] = LRUCache(CACHED_ENTRIES, getsizeof=_size_in_entries)
        self._nodes_lock = threading.Lock()
        self._often_read: LRUCache[bytes, bytes] = LRUCache(_OFTEN_READ_BYTES, getsizeof=sys.getsizeof)
        self._often_read_lock = threading.Lock()

    def trees(self) -> TreeStore:
        return TreeStore(self._load_node, self._prefetch_nodes)

    def cache_node(self, node_id: bytes, node: Node) -> None:
        if _size_in_entries(node) <= self._nodes.maxsize:
            with self._nodes_lock:
                self._nodes[node_id] = node

    def pieces(self, files: Iterable[StoredFile]) -> Iterator[FilePiece]:
        """The bytes of each file in turn."""
        for batch in batches(files, IDS_PER_QUERY, lambda file: min(file.size, MAX_BLOB_BYTES), READ_AHEAD_BYTES):
            loaded = self.objects.load({file.content_id for file in batch})
            for file in batch:
                stored = _require_intact(loaded[file.content_id], file.path)
                if stored.kind == ObjectKind.BLOB:
                    yield FilePiece(file, stored.data, last=True)
                else:
                    yield from self._chunk_pieces(file, stored.chunk_ids())

    def stream(self, file: StoredFile) -> Iterator[bytes]:
        return (piece.data for piece in self.pieces([file]))

    def read(self, file: StoredFile) -> bytes:
        return b"".join(self.stream(file))

    def read_cached(self, file: StoredFile) -> bytes:
        """For the few files that every decision needs."""
        with self._often_read_lock:
            data = self._often_read.get(file.content_id)
        if data is None:
            data = self.read(file)
            if len(data) <= MAX_BLOB_BYTES:
                with self._often_read_lock:
                    self._often_read[file.content_id] = data
        return data

    def _chunk_pieces(self, file: StoredFile, chunk_ids: list[bytes]) -> Iterator[FilePiece]:
        digest = blake3()
        for batch in batches(chunk_ids, READ_AHEAD_BYTES // MAX_BLOB_BYTES):
            loaded = self.objects.load(batch)
            for chunk_id in batch:
                data = _require_intact(loaded[chunk_id], file.path).data
                digest.update(data)
                yield FilePiece(file, data, last=False)
        if digest.digest() != file.content_id:
            self.objects.report_damage([file.content_id])
            raise DamagedError(HASH_MISMATCH, file.path)
        yield FilePiece(file, b"", last=True)

    def _load_node(self, node_id: bytes) -> Node:
        with self._nodes_lock:
            node = self._nodes.get(node_id)
        if node is None:
            loaded = self.objects.load([node_id])[node_id]
            node = nodes.decode(_require_intact(loaded, b"").data)
            self.cache_node(node_id, node)
        return node

    def _prefetch_nodes(self, ids: Iterable[bytes]) -> None:
        """A damaged node is passed over here, and reported by the read that needs it."""
        with self._nodes_lock:
            uncached = {node_id for node_id in ids if node_id not in self._nodes}
        if not uncached:
            return
        for node_id, loaded in self.objects.open(uncached, self.objects.locate(uncached)).items():
            if isinstance(loaded, PlainObject):
                self.cache_node(node_id, nodes.decode(loaded.data))


def _size_in_entries(node: Node) -> int:
    """The dictionary itself takes about as much memory as two entries."""
    return len(node) + 2


def _require_intact(loaded: PlainObject | DamagedError, path: bytes) -> PlainObject:
    if isinstance(loaded, DamagedError):
        raise loaded.at(path)
    return loaded
