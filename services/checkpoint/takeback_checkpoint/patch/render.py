"""The messages of a patch between two states."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from takeback.checkpoint.v1.content_pb2 import ReadPatchRequest, ReadPatchResponse
from takeback.type.v1.change_pb2 import LAYOUT_FILES
from takeback_checkpoint.batches import batches
from takeback_checkpoint.changes import Change, Parts
from takeback_checkpoint.patch.files import Origin, Reader, file_patch, rename_patch
from takeback_checkpoint.patch.statements import statement_text
from takeback_checkpoint.store.content import READ_AHEAD_BYTES, Content, File
from takeback_checkpoint.store.frames import MAX_BLOB
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import FILE, Entry

_MESSAGE_BYTES = 1 << 20


def patch_messages(
    content: Content, old: Parts, new: Parts, changes: Iterable[Change], request: ReadPatchRequest
) -> Iterator[ReadPatchResponse]:
    several = len({part.resource for part in (*old, *new) if part.layout == LAYOUT_FILES}) > 1

    def shown(change: Change) -> bool:
        return not change.left_out and (request.include_ignored or not change.ignored)

    def weight(change: Change) -> int:
        return sum(file.size for file in _small_files(change))

    for batch in batches(changes, 200, weight, READ_AHEAD_BYTES):
        ahead: dict[bytes, list[bytes]] = defaultdict(list)
        wanted = {file.content_id: file for change in batch if shown(change) for file in _small_files(change)}
        for file, data, _ in content.pieces(wanted.values()):
            ahead[file.content_id].append(data)
        for change in batch:
            read = _reader(content, ahead, change.full_path)
            lines = _lines(change, read, request, several=several) if shown(change) else ()
            texts = _texts(lines)
            yield ReadPatchResponse(change=change.message(), text=next(texts, b""))
            for text in texts:
                yield ReadPatchResponse(text=text)


def _small_files(change: Change) -> list[File]:
    files = (File.of(entry, change.full_path) for entry in (change.old, change.new) if entry[0] == FILE)
    return [file for file in files if file.size <= MAX_BLOB]


def _reader(content: Content, ahead: dict[bytes, list[bytes]], path: bytes) -> Reader:
    def read(entry: Entry) -> Iterable[bytes]:
        return ahead.get(entries.object_id(entry)) or content.stream(File.of(entry, path))

    return read


def _lines(change: Change, read: Reader, request: ReadPatchRequest, *, several: bool) -> Iterator[bytes]:
    if change.layout == LAYOUT_FILES:
        top = change.resource.encode() + b"/" if several else b""
        path = top + change.path
        if change.old_path:
            origin = Origin(top + change.old_path, change.similarity)
            yield from rename_patch(origin, path, change.old, change.new, read, binary=request.binary)
        else:
            yield from file_patch(path, change.old, change.new, read, binary=request.binary)
        return
    if request.structured_statements:
        yield from read(change.new if change.new[0] == FILE else change.old)
        return
    for entry, withdrawn in ((change.old, True), (change.new, False)):
        if entry[0] == FILE:
            yield from statement_text(change.resource, change.path, b"".join(read(entry)), withdrawn=withdrawn)


def _texts(lines: Iterable[bytes]) -> Iterator[bytes]:
    for batch in batches(lines, 50_000, len, _MESSAGE_BYTES // 2):
        text = b"".join(batch)
        for at in range(0, len(text), _MESSAGE_BYTES):
            yield text[at : at + _MESSAGE_BYTES]
