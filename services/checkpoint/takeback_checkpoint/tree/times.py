"""A part's second tree, which has its files' modification times. No tree id, diff or diff hash depends on it."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback_checkpoint.damage import DamagedError
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.diff import diff
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, TIME, Entry
from takeback_checkpoint.tree.forest import Forest
from takeback_checkpoint.tree.nodes import EMPTY

_ANY_FOLDER = entries.folder(0, b"")


def times_of(part: CheckpointPart) -> bytes:
    return part.times_id or EMPTY


def time_entry(entry: Entry, nanoseconds: int) -> Entry:
    """What the tree of times holds where the other tree holds `entry`."""
    if entry[0] == FILE:
        return entries.time(nanoseconds)
    return _ANY_FOLDER if entry[0] == FOLDER else ABSENT


class Times:
    def __init__(self, forest: Forest, part: CheckpointPart) -> None:
        self._forest = forest
        self._part = part
        self._label = part.resource.encode()

    def of(self, path: bytes) -> int | None:
        """None for anything but a file, and in a checkpoint that has no times."""
        try:
            entry = self._forest.find(times_of(self._part), path)
        except DamagedError as damage:
            raise damage.at(self._label + b"/" + path) from None
        return entries.nanoseconds(entry) if entry[0] == TIME else None

    def differing_from(self, other: CheckpointPart, *, include_hidden: bool) -> Iterator[tuple[bytes, int]]:
        """Each file that has no time or another in `other`, with its time here."""
        hidden = () if include_hidden else self._part.hidden_paths
        for path, _, entry in diff(self._forest, times_of(other), times_of(self._part), self._label, hidden=hidden):
            if entry[0] == TIME:
                yield path, entries.nanoseconds(entry)

    def all(self) -> Iterator[tuple[bytes, int]]:
        return self.differing_from(CheckpointPart(), include_hidden=False)
