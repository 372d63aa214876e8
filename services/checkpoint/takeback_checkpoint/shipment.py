"""What a restore, a merge or an Apply sends to the sandbox service, and its stream of batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from takeback.sandbox.v1.transfer_pb2 import ChangeBatch, FileTime
from takeback.type.v1.change_pb2 import ContentPiece
from takeback_checkpoint.batches import batches
from takeback_checkpoint.changes import Change
from takeback_checkpoint.deadline import Deadline
from takeback_checkpoint.store.content import Content, File
from takeback_checkpoint.tree.entries import FILE, Entry

_PER_MESSAGE = 1000


@dataclass
class Shipment:
    changes: list[Change] = field(default_factory=list)
    target_changes: list[Change] = field(default_factory=list)
    times: list[FileTime] = field(default_factory=list)
    files: dict[bytes, File] = field(default_factory=dict)
    """By content id."""

    def add_content(self, change: Change, entry: Entry) -> None:
        if entry[0] == FILE:
            file = File.of(entry, change.full_path)
            self.files.setdefault(file.content_id, file)

    def batches(self, content: Content, deadline: Deadline) -> Iterator[ChangeBatch]:
        """Damage, or a caller that has gone, ends them before the closing mark."""
        for group in _in_groups(self.changes):
            yield ChangeBatch(changes=[change.message() for change in group])
        for group in _in_groups(self.target_changes):
            yield ChangeBatch(target_changes=[change.message() for change in group])
        for times in batches(self.times, _PER_MESSAGE, lambda time: len(time.path)):
            yield ChangeBatch(times=times)
        for pieces in batches(content.pieces(self.files.values()), _PER_MESSAGE, lambda piece: len(piece[1])):
            deadline.check()
            yield ChangeBatch(
                pieces=[ContentPiece(content_id=file.content_id, data=data, last=last) for file, data, last in pieces]
            )
        deadline.check()
        yield ChangeBatch(complete=True)


def _in_groups(changes: Iterable[Change]) -> Iterator[list[Change]]:
    return batches(changes, _PER_MESSAGE, lambda change: len(change.path) + len(change.old) + len(change.new))
