"""ExportCheckpoint: every path of a checkpoint's file resources, with its content."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.checkpoint.v1.content_pb2 import ExportedPath
from takeback.type.v1 import change_pb2
from takeback_checkpoint.batches import batches
from takeback_checkpoint.changes.compare import PathChange, changes_between
from takeback_checkpoint.store.content import ContentReader, StoredFile
from takeback_checkpoint.store.objects import IDS_PER_QUERY
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import FILE, kind_of
from takeback_checkpoint.tree.parts import Parts

# A checkpoint does not record the mode of a resource's top folder.
_TOP_FOLDER = change_pb2.Entry(kind=change_pb2.ENTRY_KIND_FOLDER, mode=0o755)


def exported_paths(content: ContentReader, parts: Parts) -> Iterator[ExportedPath]:
    for part in parts:
        if part.layout != change_pb2.LAYOUT_FILES:
            continue
        yield ExportedPath(path=part.resource.encode(), entry=_TOP_FOLDER)
        # Compared with nothing, every path is an addition.
        for additions in batches(changes_between(content.trees(), [], [part]), IDS_PER_QUERY):
            yield from _with_content(content, additions)


def _with_content(content: ContentReader, additions: list[PathChange]) -> Iterator[ExportedPath]:
    files = [StoredFile.of(added.new, added.full_path) for added in additions if kind_of(added.new) == FILE]
    pieces = content.pieces(files)
    for added in additions:
        entry = entries.to_message(added.new)
        if kind_of(added.new) != FILE:
            yield ExportedPath(path=added.full_path, entry=entry)
            continue
        piece = next(pieces)
        yield ExportedPath(path=added.full_path, entry=entry, data=piece.data)
        while not piece.last:
            piece = next(pieces)
            yield ExportedPath(data=piece.data)
