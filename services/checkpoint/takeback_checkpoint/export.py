"""Every path of a checkpoint's file resources, with its content."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.checkpoint.v1.content_pb2 import ExportedPath
from takeback.type.v1 import change_pb2
from takeback_checkpoint import changes
from takeback_checkpoint.batches import batches
from takeback_checkpoint.store.content import Content, File
from takeback_checkpoint.store.objects import IDS_PER_QUERY
from takeback_checkpoint.tree import entries

# A checkpoint does not record the mode of a resource's top folder.
_TOP = change_pb2.Entry(kind=change_pb2.ENTRY_KIND_FOLDER, mode=0o755)


def exported_paths(content: Content, parts: changes.Parts) -> Iterator[ExportedPath]:
    for part in parts:
        if part.layout != change_pb2.LAYOUT_FILES:
            continue
        yield ExportedPath(path=part.resource.encode(), entry=_TOP)
        for batch in batches(changes.between(content.forest(), [], [part]), IDS_PER_QUERY):
            pieces = content.pieces(File.of(one.new, one.full_path) for one in batch if one.new[0] == entries.FILE)
            for change in batch:
                _, data, last = next(pieces) if change.new[0] == entries.FILE else (None, b"", True)
                yield ExportedPath(path=change.full_path, entry=entries.to_message(change.new), data=data)
                while not last:
                    _, data, last = next(pieces)
                    yield ExportedPath(data=data)
