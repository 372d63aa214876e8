"""What git would ignore in one tree, by its `.gitignore` files and the rules that are stored beside it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback_checkpoint.changes.gitignore import GitignorePatterns, patterns_of
from takeback_checkpoint.store.content import ContentReader, StoredFile
from takeback_checkpoint.store.frames import MAX_BLOB_BYTES
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import FILE, kind_of
from takeback_checkpoint.tree.nodes import VERSION, subtree
from takeback_checkpoint.tree.parts import tree_of
from takeback_shared.paths import full_path

_LENGTH_BYTES = 4


class StoredRules(NamedTuple):
    """The rules that lie outside a tree."""

    excludes: bytes
    tracked_paths: list[bytes]


def encode_rules(excludes: bytes, tracked_paths: Iterable[bytes]) -> bytes:
    tracked = b"".join(path + b"\0" for path in sorted(set(tracked_paths)))
    return VERSION + len(excludes).to_bytes(_LENGTH_BYTES) + excludes + tracked


def decode_rules(data: bytes) -> StoredRules:
    start = len(VERSION) + _LENGTH_BYTES
    end = start + int.from_bytes(data[len(VERSION) : start])
    return StoredRules(excludes=data[start:end], tracked_paths=data[end:].split(b"\0")[:-1])


def rules_file(part: CheckpointPart) -> StoredFile:
    """A part's stored rules. Their length is not recorded, so they are taken to be large."""
    return StoredFile(part.ignore_rules_id, MAX_BLOB_BYTES + 1, full_path(part.resource, b".git/info/exclude"))


class _PatternFile(NamedTuple):
    prefix: bytes
    """That of the folder that its patterns are relative to."""
    patterns: GitignorePatterns


class _EnteredFolder(NamedTuple):
    prefix: bytes
    """Its path and a slash. Empty for the top folder."""
    tree: bytes
    ignored: bool
    pattern_files: tuple[_PatternFile, ...]
    """Those that apply inside it, the nearest first."""

    def ignores(self, path: bytes, *, is_folder: bool) -> bool:
        for prefix, patterns in self.pattern_files:
            ignored = patterns.ignores(path.removeprefix(prefix), is_folder=is_folder)
            if ignored is not None:
                return ignored
        return False


class TreeIgnoreRules:
    """Paths are asked about nearly in order, so this keeps only the folders above the last one."""

    def __init__(self, content: ContentReader, part: CheckpointPart, *, in_any_folder: bool) -> None:
        self._content = content
        self._trees = content.trees()
        self._resource = part.resource
        self._entered: list[_EnteredFolder] = []
        self.tracked_paths: list[bytes] = []
        if part.ignore_rules_id:
            rules = decode_rules(content.read_cached(rules_file(part)))
            self.tracked_paths = rules.tracked_paths
            self._enter(b"", tree_of(part), (_PatternFile(b"", patterns_of(rules.excludes)),))
        elif in_any_folder:
            self._enter(b"", tree_of(part), ())

    def ignores(self, path: bytes, *, is_folder: bool) -> bool:
        if not self._entered:
            return False
        folder = self._walk_towards(path)
        return folder.ignored or folder.ignores(path, is_folder=is_folder)

    def _walk_towards(self, path: bytes) -> _EnteredFolder:
        """Returns the folder that holds the path, or the first one above it that is ignored."""
        while not path.startswith(self._entered[-1].prefix):
            self._entered.pop()
        while True:
            folder = self._entered[-1]
            name, slash, _ = path.removeprefix(folder.prefix).partition(b"/")
            if folder.ignored or not slash:
                return folder
            child = folder.prefix + name
            if folder.ignores(child, is_folder=True):
                self._entered.append(folder._replace(prefix=child + b"/", ignored=True))
            else:
                self._enter(child + b"/", subtree(self._trees.child(folder.tree, name)), folder.pattern_files)

    def _enter(self, prefix: bytes, tree: bytes, pattern_files: tuple[_PatternFile, ...]) -> None:
        entry = self._trees.child(tree, b".gitignore")
        # Like git, this passes over a `.gitignore` that is a symlink or is absurdly large.
        if kind_of(entry) == FILE and entries.size(entry) <= MAX_BLOB_BYTES:
            text = self._content.read_cached(StoredFile.of(entry, full_path(self._resource, prefix + b".gitignore")))
            pattern_files = (_PatternFile(prefix, patterns_of(text)), *pattern_files)
        self._entered.append(_EnteredFolder(prefix, tree, ignored=False, pattern_files=pattern_files))
