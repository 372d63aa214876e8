"""What a restore, a merge or an Apply sends to the sandbox service: changes, file times and content."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from takeback.sandbox.v1.transfer_pb2 import ChangeBatch, FileTime
from takeback.type.v1.change_pb2 import ContentPiece
from takeback_checkpoint.batches import batches
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.changes.compare import PathChange
from takeback_checkpoint.store.content import ContentReader, FilePiece, StoredFile
from takeback_checkpoint.tree.entries import FILE, Entry, kind_of

_Request = TypeVar("_Request")
_ITEMS_PER_MESSAGE = 1000
_SMALL_MESSAGE_BYTES = 256 << 10


class PathTime(NamedTuple):
    """The fields of a `FileTime`, which as a message of its own would take several times the memory."""

    resource: str
    path: bytes
    modify_time_ns: int
    exact: bool


@dataclass
class ChangeStream:
    changes: list[PathChange] = field(default_factory=list)
    target_changes: list[PathChange] = field(default_factory=list)
    """What the target of a merge has changed on its own side."""
    git_files: list[PathChange] = field(default_factory=list)
    """The object files behind steps' commits."""
    times: list[PathTime] = field(default_factory=list)
    files: dict[bytes, StoredFile] = field(default_factory=dict)
    """The content to send, by its id."""

    def add_content(self, change: PathChange, entry: Entry) -> None:
        """`entry` is the change's old or new one."""
        if kind_of(entry) == FILE:
            file = StoredFile.of(entry, change.full_path)
            self.files.setdefault(file.content_id, file)

    def add_git_files(self, files: Iterable[PathChange]) -> None:
        for file in files:
            self.git_files.append(file)
            self.add_content(file, file.new)

    def requests(
        self, request_type: Callable[..., _Request], header: object, content: ContentReader, caller: Caller
    ) -> Iterator[_Request]:
        """The header, then the batches. Damage, or a caller that has gone, ends them before the closing mark."""
        joined = _joined(self._batches(content, caller))
        yield request_type(header=header, batch=next(joined))
        for batch in joined:
            yield request_type(batch=batch)

    def _batches(self, content: ContentReader, caller: Caller) -> Iterator[ChangeBatch]:
        for changes in _change_batches(self.changes):
            yield ChangeBatch(changes=[change.message() for change in changes])
        for changes in _change_batches(self.target_changes):
            yield ChangeBatch(target_changes=[change.message() for change in changes])
        for changes in _change_batches(self.git_files):
            yield ChangeBatch(git_files=[change.message() for change in changes])
        for times in batches(self.times, _ITEMS_PER_MESSAGE, lambda time: len(time.path)):
            yield ChangeBatch(times=[FileTime(**time._asdict()) for time in times])
        all_pieces = content.pieces(self.files.values())
        for pieces in batches(all_pieces, _ITEMS_PER_MESSAGE, lambda piece: len(piece.data)):
            caller.raise_if_gone()
            yield ChangeBatch(pieces=[_piece_message(piece) for piece in pieces])
        caller.raise_if_gone()
        yield ChangeBatch(complete=True)


def _joined(parts: Iterable[ChangeBatch]) -> Iterator[ChangeBatch]:
    """Each message costs about as much as a whole call, so a small change travels in one."""
    joined = ChangeBatch()
    for part in parts:
        joined.MergeFrom(part)
        if joined.complete or joined.ByteSize() >= _SMALL_MESSAGE_BYTES:
            yield joined
            joined = ChangeBatch()


def _change_batches(changes: Iterable[PathChange]) -> Iterator[list[PathChange]]:
    return batches(changes, _ITEMS_PER_MESSAGE, lambda change: len(change.path) + len(change.old) + len(change.new))


def _piece_message(piece: FilePiece) -> ContentPiece:
    return ContentPiece(content_id=piece.file.content_id, data=piece.data, last=piece.last)
