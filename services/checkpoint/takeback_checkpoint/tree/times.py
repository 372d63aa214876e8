"""A part's second tree, which has its files' modification times. No tree id, diff or diff hash depends on it."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback_checkpoint.errors import DamagedError
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.diff import diff
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, TIME, Entry, kind_of
from takeback_checkpoint.tree.parts import times_of
from takeback_checkpoint.tree.tree_store import TreeStore

_ANY_FOLDER = entries.folder(0, b"")


def time_entry(entry: Entry, nanoseconds: int) -> Entry:
    """What the tree of times holds where the other tree holds `entry`."""
    if kind_of(entry) == FILE:
        return entries.time(nanoseconds)
    return _ANY_FOLDER if kind_of(entry) == FOLDER else ABSENT


class FileTimes:
    """Reads one part's tree of times."""

    def __init__(self, trees: TreeStore, part: CheckpointPart) -> None:
        self._trees = trees
        self._part = part
        self._label = part.resource.encode()

    def of(self, path: bytes) -> int | None:
        """None for anything but a file, and in a checkpoint that has no times."""
        try:
            entry = self._trees.find(times_of(self._part), path)
        except DamagedError as damage:
            raise damage.at(self._label + b"/" + path) from None
        return entries.nanoseconds(entry) if kind_of(entry) == TIME else None

    def differing_from(self, other: CheckpointPart, *, include_hidden: bool) -> Iterator[tuple[bytes, int]]:
        """Each file that has no time or another in `other`, with its time here."""
        hidden = () if include_hidden else self._part.hidden_paths
        for path, _, entry in diff(self._trees, times_of(other), times_of(self._part), self._label, hidden=hidden):
            if kind_of(entry) == TIME:
                yield path, entries.nanoseconds(entry)

    def all(self) -> Iterator[tuple[bytes, int]]:
        return self.differing_from(CheckpointPart(), include_hidden=False)
