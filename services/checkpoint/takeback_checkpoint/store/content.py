"""Reads files and tree nodes back out of the store."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from blake3 import blake3

from takeback_checkpoint.batches import batches
from takeback_checkpoint.damage import DamagedError
from takeback_checkpoint.store.frames import MAX_BLOB, MISMATCH, Kind, Plain
from takeback_checkpoint.store.objects import IDS_PER_QUERY, Objects
from takeback_checkpoint.tree import entries, nodes
from takeback_checkpoint.tree.forest import Forest
from takeback_checkpoint.tree.nodes import Node

READ_AHEAD_BYTES = 8 << 20
# About 200 bytes each.
_CACHED_ENTRIES = 200_000


class File(NamedTuple):
    content_id: bytes
    size: int
    path: bytes

    @classmethod
    def of(cls, entry: entries.Entry, path: bytes) -> File:
        return cls(entries.object_id(entry), entries.size(entry), path)


class Content:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        # A node never changes, so this is never stale. It says nothing about what is stored.
        self._nodes: OrderedDict[bytes, Node] = OrderedDict()
        self._cached_entries = 0
        self._lock = threading.Lock()

    def forest(self) -> Forest:
        return Forest(self._node, self._read_ahead)

    def remember(self, node_id: bytes, node: Node) -> None:
        with self._lock:
            if node_id not in self._nodes:
                self._nodes[node_id] = node
                self._cached_entries += len(node) + 2
            while self._cached_entries > _CACHED_ENTRIES:
                self._cached_entries -= len(self._nodes.popitem(last=False)[1]) + 2

    def pieces(self, files: Iterable[File]) -> Iterator[tuple[File, bytes, bool]]:
        """Each file's bytes in order, and whether a piece is its last. A last piece vouches for the whole file."""
        for batch in batches(files, IDS_PER_QUERY, lambda file: min(file.size, MAX_BLOB), READ_AHEAD_BYTES):
            loaded = self.objects.load({file.content_id for file in batch})
            for file in batch:
                stored = _whole(loaded[file.content_id], file.path)
                if stored.kind == Kind.BLOB:
                    yield file, stored.data, True
                else:
                    yield from self._chunks(file, stored.chunks())

    def stream(self, file: File) -> Iterator[bytes]:
        return (data for _, data, _ in self.pieces([file]))

    def read(self, file: File) -> bytes:
        return b"".join(self.stream(file))

    def _chunks(self, file: File, chunks: list[bytes]) -> Iterator[tuple[File, bytes, bool]]:
        digest = blake3()
        for batch in batches(chunks, READ_AHEAD_BYTES // MAX_BLOB):
            loaded = self.objects.load(batch)
            for chunk in batch:
                data = _whole(loaded[chunk], file.path).data
                digest.update(data)
                yield file, data, False
        if digest.digest() != file.content_id:
            self.objects.report([file.content_id])
            raise DamagedError(MISMATCH, file.path)
        yield file, b"", True

    def _node(self, node_id: bytes) -> Node:
        with self._lock:
            if node_id in self._nodes:
                self._nodes.move_to_end(node_id)
                return self._nodes[node_id]
        node = nodes.decode(_whole(self.objects.load([node_id])[node_id], b"").data)
        self.remember(node_id, node)
        return node

    def _read_ahead(self, ids: Iterable[bytes]) -> None:
        """A damaged node is passed over here, and reported by the read that needs it."""
        with self._lock:
            lacking = {node_id for node_id in ids if node_id not in self._nodes}
        if lacking:
            for node_id, loaded in self.objects.open(lacking, self.objects.locate(lacking)).items():
                if isinstance(loaded, Plain):
                    self.remember(node_id, nodes.decode(loaded.data))


def _whole(loaded: Plain | DamagedError, path: bytes) -> Plain:
    if isinstance(loaded, DamagedError):
        raise loaded.at(path)
    return loaded
