"""The messages of a patch between two states."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from takeback.checkpoint.v1.content_pb2 import ReadPatchRequest, ReadPatchResponse
from takeback.type.v1.change_pb2 import LAYOUT_FILES
from takeback.type.v1.statement_pb2 import Statement
from takeback_checkpoint.batches import batches
from takeback_checkpoint.changes.compare import PathChange
from takeback_checkpoint.patch.files import Reader, RenameOrigin, file_patch, rename_patch
from takeback_checkpoint.patch.statements import outlook_text, parse_statement, statement_text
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

    journal = _JournalText()
    for batch in batches(changes, _CHANGES_PER_READ, weight, READ_AHEAD_BYTES):
        prefetched: dict[bytes, list[bytes]] = defaultdict(list)
        wanted = {file.content_id: file for change in batch if is_shown(change) for file in _small_files(change)}
        for piece in content.pieces(wanted.values()):
            prefetched[piece.file.content_id].append(piece.data)
        for change in batch:
            if change.resource != journal.resource:
                yield from journal.ending()
                journal = _JournalText(change.resource)
            read = _reader(content, prefetched, change.full_path)
            lines = _lines(change, read, request, journal, with_resource_names=with_resource_names)
            texts = _texts(lines if is_shown(change) else ())
            yield ReadPatchResponse(change=change.message(), text=next(texts, b""))
            for text in texts:
                yield ReadPatchResponse(text=text)
    yield from journal.ending()


class _JournalText:
    """The entries of one resource. Those of a rehearsal end with what their Apply will do."""

    def __init__(self, resource: str = "") -> None:
        self.resource = resource
        self._rehearsed: list[Statement] = []

    def entry(self, name: bytes, stored: Iterable[bytes], *, withdrawn: bool) -> Iterator[bytes]:
        statement = parse_statement(b"".join(stored))
        if statement.HasField("rehearsal") and not withdrawn:
            self._rehearsed.append(statement)
        return statement_text(self.resource, name, statement, withdrawn=withdrawn)

    def ending(self) -> Iterator[ReadPatchResponse]:
        """More text for the last entry's change."""
        if self._rehearsed:
            for text in _texts(outlook_text(self.resource, self._rehearsed)):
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
    change: PathChange, read: Reader, request: ReadPatchRequest, journal: _JournalText, *, with_resource_names: bool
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
        yield from journal.entry(change.path, read(change.old), withdrawn=True)
    if kind_of(change.new) == FILE:
        yield from journal.entry(change.path, read(change.new), withdrawn=False)


def _texts(lines: Iterable[bytes]) -> Iterator[bytes]:
    for batch in batches(lines, _LINES_PER_MESSAGE, len, _MESSAGE_BYTES // 2):
        text = b"".join(batch)
        for at in range(0, len(text), _MESSAGE_BYTES):
            yield text[at : at + _MESSAGE_BYTES]
