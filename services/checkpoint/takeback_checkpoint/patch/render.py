"""The messages of a patch between two states."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from takeback.checkpoint.v1.content_pb2 import ReadPatchRequest, ReadPatchResponse
from takeback.type.v1.change_pb2 import LAYOUT_FILES
from takeback_checkpoint.batches import batches
from takeback_checkpoint.changes.compare import PathChange
from takeback_checkpoint.patch.files import Reader, RenameOrigin, file_patch, rename_patch
from takeback_checkpoint.patch.statements import statement_text
from takeback_checkpoint.store.content import READ_AHEAD_BYTES, ContentReader, StoredFile
from takeback_checkpoint.store.frames import MAX_BLOB_BYTES
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import FILE, Entry, kind_of
from takeback_checkpoint.tree.parts import Parts

_MESSAGE_BYTES = 1 << 20
_LINES_PER_MESSAGE = 50_000
_CHANGES_PER_READ = 200


def patch_messages(
    content: ContentReader, old: Parts, new: Parts, changes: Iterable[PathChange], request: ReadPatchRequest
) -> Iterator[ReadPatchResponse]:
    file_resources = {part.resource for part in (*old, *new) if part.layout == LAYOUT_FILES}
    with_resource_names = len(file_resources) > 1

    def is_shown(change: PathChange) -> bool:
        return not change.left_out and (request.include_ignored or not change.ignored)

    def weight(change: PathChange) -> int:
        return sum(file.size for file in _small_files(change))

    for batch in batches(changes, _CHANGES_PER_READ, weight, READ_AHEAD_BYTES):
        prefetched: dict[bytes, list[bytes]] = defaultdict(list)
        wanted = {file.content_id: file for change in batch if is_shown(change) for file in _small_files(change)}
        for piece in content.pieces(wanted.values()):
            prefetched[piece.file.content_id].append(piece.data)
        for change in batch:
            read = _reader(content, prefetched, change.full_path)
            lines = _lines(change, read, request, with_resource_names=with_resource_names) if is_shown(change) else ()
            texts = _texts(lines)
            yield ReadPatchResponse(change=change.message(), text=next(texts, b""))
            for text in texts:
                yield ReadPatchResponse(text=text)


def grouped(messages: Iterable[ReadPatchResponse]) -> Iterator[ReadPatchResponse]:
    """Sending a message costs more than making the patch of a small file."""
    for first, *following in batches(messages, _CHANGES_PER_READ, ReadPatchResponse.ByteSize, _MESSAGE_BYTES // 4):
        first.following.extend(following)
        yield first


def _small_files(change: PathChange) -> list[StoredFile]:
    files = (StoredFile.of(entry, change.full_path) for entry in (change.old, change.new) if kind_of(entry) == FILE)
    return [file for file in files if file.size <= MAX_BLOB_BYTES]


def _reader(content: ContentReader, prefetched: dict[bytes, list[bytes]], path: bytes) -> Reader:
    def read(entry: Entry) -> Iterable[bytes]:
        return prefetched.get(entries.object_id(entry)) or content.stream(StoredFile.of(entry, path))

    return read


def _lines(
    change: PathChange, read: Reader, request: ReadPatchRequest, *, with_resource_names: bool
) -> Iterator[bytes]:
    if change.layout == LAYOUT_FILES:
        top = change.resource.encode() + b"/" if with_resource_names else b""
        path = top + change.path
        if change.old_path:
            origin = RenameOrigin(top + change.old_path, change.similarity)
            yield from rename_patch(origin, path, change.old, change.new, read, binary=request.binary)
        else:
            yield from file_patch(path, change.old, change.new, read, binary=request.binary)
        return
    if request.structured_statements:
        yield from read(change.new if kind_of(change.new) == FILE else change.old)
        return
    if kind_of(change.old) == FILE:
        yield from statement_text(change.resource, change.path, b"".join(read(change.old)), withdrawn=True)
    if kind_of(change.new) == FILE:
        yield from statement_text(change.resource, change.path, b"".join(read(change.new)), withdrawn=False)


def _texts(lines: Iterable[bytes]) -> Iterator[bytes]:
    for batch in batches(lines, _LINES_PER_MESSAGE, len, _MESSAGE_BYTES // 2):
        text = b"".join(batch)
        for at in range(0, len(text), _MESSAGE_BYTES):
            yield text[at : at + _MESSAGE_BYTES]
