"""Marks the changes that git ignores. The marks depend on nothing but the two checkpoints."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback_checkpoint import changes
from takeback_checkpoint.changes import Change, Parts
from takeback_checkpoint.gitignore import Patterns
from takeback_checkpoint.store.content import Content, File
from takeback_checkpoint.store.frames import MAX_BLOB
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.diff import diff
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, Entry
from takeback_checkpoint.tree.nodes import VERSION, subtree


def encode_rules(excludes: bytes, tracked: Iterable[bytes]) -> bytes:
    return VERSION + len(excludes).to_bytes(4) + excludes + b"".join(path + b"\0" for path in sorted(set(tracked)))


def decode_rules(data: bytes) -> tuple[bytes, list[bytes]]:
    end = 5 + int.from_bytes(data[1:5])
    return data[5:end], data[end:].split(b"\0")[:-1]


def marked_changes(
    content: Content, old: Parts, new: Parts, *, include_hidden: bool = False, after: bytes = b""
) -> Iterator[Change]:
    pairs = changes.pairs(old, new)
    judges: dict[str, Judge] = {}
    for change in changes.between(content.forest(), old, new, include_hidden=include_hidden, after=after):
        if change.resource not in judges:
            judges[change.resource] = Judge(content, *pairs[change.resource])
        yield change._replace(ignored=True) if judges[change.resource].ignores(change) else change


class Judge:
    def __init__(
        self, content: Content, old: CheckpointPart, new: CheckpointPart, *, in_any_folder: bool = False
    ) -> None:
        """`in_any_folder` has `.gitignore` files count also in a resource to which git's rules do not apply."""
        self._forest = content.forest()
        self._old, self._new = _Side(content, old, in_any_folder), _Side(content, new, in_any_folder)
        self._kept: set[bytes] = set()
        for tracked in self._old.tracked + self._new.tracked:
            path = tracked
            while path and path not in self._kept:
                self._kept.add(path)
                path = path.rpartition(b"/")[0]

    def ignores(self, change: Change) -> bool:
        if not self._alone(change.path, change.old, change.new):
            return False
        # Only what is added below a path that was there before can be judged otherwise than that path.
        if change.old == ABSENT or change.new[0] != FOLDER or self._new.ignores(change.path, is_folder=True):
            return True
        inside = diff(self._forest, subtree(change.old), subtree(change.new), change.full_path)
        return all(self._alone(change.path + b"/" + path, old, new) for path, old, new in inside)

    def would_ignore(self, path: bytes, entry: Entry) -> bool:
        """For a path of the new state. If it holds nothing, for a file there."""
        return self._alone(path, ABSENT, entry)

    def _alone(self, path: bytes, old: Entry, new: Entry) -> bool:
        side, entry = (self._new, new) if old == ABSENT else (self._old, old)
        return path not in self._kept and side.ignores(path, is_folder=entry[0] == FOLDER)


class _Folder(NamedTuple):
    prefix: bytes
    tree: bytes
    ignored: bool
    # Each file of patterns that applies inside, nearest first, with the length of its own folder's prefix.
    patterns: tuple[tuple[int, Patterns], ...]


class _Side:
    """What git would ignore in one tree. Paths come nearly in order, so it keeps only the folders above the last."""

    def __init__(self, content: Content, part: CheckpointPart, in_any_folder: bool) -> None:
        self._content = content
        self._forest = content.forest()
        self._label = part.resource.encode() + b"/"
        self._above: list[_Folder] = []
        self.tracked: list[bytes] = []
        if part.ignore_rules_id:
            excludes, self.tracked = decode_rules(content.read(rules_file(part)))
            self._enter(b"", changes.tree_of(part), ((0, Patterns(excludes)),))
        elif in_any_folder:
            self._enter(b"", changes.tree_of(part), ())

    def ignores(self, path: bytes, *, is_folder: bool) -> bool:
        if not self._above:
            return False
        while not path.startswith(self._above[-1].prefix):
            self._above.pop()
        while not (folder := self._above[-1]).ignored and (end := path.find(b"/", len(folder.prefix))) >= 0:
            if _verdict(folder, path[:end], is_folder=True):
                self._above.append(folder._replace(prefix=path[: end + 1], ignored=True))
            else:
                tree = subtree(self._forest.child(folder.tree, path[len(folder.prefix) : end]))
                self._enter(path[: end + 1], tree, folder.patterns)
        return folder.ignored or _verdict(folder, path, is_folder=is_folder)

    def _enter(self, prefix: bytes, tree: bytes, patterns: tuple[tuple[int, Patterns], ...]) -> None:
        entry = self._forest.child(tree, b".gitignore")
        # Like git, this passes over a `.gitignore` that is a symlink or is absurdly large.
        if entry[0] == FILE and entries.size(entry) <= MAX_BLOB:
            text = self._content.read(File.of(entry, self._label + prefix + b".gitignore"))
            patterns = ((len(prefix), Patterns(text)), *patterns)
        self._above.append(_Folder(prefix, tree, False, patterns))


def rules_file(part: CheckpointPart) -> File:
    """A part's ignore rules. Their length is not recorded, so they are taken to be large."""
    return File(part.ignore_rules_id, MAX_BLOB + 1, part.resource.encode() + b"/.git/info/exclude")


def _verdict(folder: _Folder, path: bytes, *, is_folder: bool) -> bool:
    for start, patterns in folder.patterns:
        if (verdict := patterns.verdict(path[start:], is_folder=is_folder)) is not None:
            return verdict
    return False
