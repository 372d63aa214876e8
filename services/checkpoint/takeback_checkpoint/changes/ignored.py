"""Marks the changes that git ignores. The marks depend on nothing but the two checkpoints."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback_checkpoint.changes.compare import PathChange, changes_between
from takeback_checkpoint.changes.ignore_rules import TreeIgnoreRules
from takeback_checkpoint.store.content import ContentReader
from takeback_checkpoint.tree.diff import diff
from takeback_checkpoint.tree.entries import ABSENT, FOLDER, Entry, kind_of
from takeback_checkpoint.tree.nodes import subtree
from takeback_checkpoint.tree.parts import Parts, pair_up
from takeback_shared.paths import parent_of


def marked_changes(
    content: ContentReader, old: Parts, new: Parts, *, include_hidden: bool = False, after: bytes = b""
) -> Iterator[PathChange]:
    """The changes, each with `ignored` set."""
    pairs = pair_up(old, new)
    # Each is made on first use, because it reads the resource's ignore rules.
    classifiers: dict[str, IgnoreClassifier] = {}
    for change in changes_between(content.trees(), old, new, include_hidden=include_hidden, after=after):
        if change.resource not in classifiers:
            pair = pairs[change.resource]
            classifiers[change.resource] = IgnoreClassifier(content, pair.old, pair.new)
        if classifiers[change.resource].ignores(change):
            yield change._replace(ignored=True)
        else:
            yield change


class IgnoreClassifier:
    """Tells which changes to one resource are ignored.

    An added path goes by the new rules and any other by the old, so a step cannot hide a change by ignoring it.
    """

    def __init__(
        self, content: ContentReader, old: CheckpointPart, new: CheckpointPart, *, in_any_folder: bool = False
    ) -> None:
        """`in_any_folder` has `.gitignore` files count also in a resource to which git's rules do not apply."""
        self._trees = content.trees()
        self._old_rules = TreeIgnoreRules(content, old, in_any_folder=in_any_folder)
        self._new_rules = TreeIgnoreRules(content, new, in_any_folder=in_any_folder)
        # Tracked paths, and the folders above them.
        self._never_ignored: set[bytes] = set()
        for tracked in self._old_rules.tracked_paths + self._new_rules.tracked_paths:
            path = tracked
            while path and path not in self._never_ignored:
                self._never_ignored.add(path)
                path = parent_of(path)

    def ignores(self, change: PathChange) -> bool:
        """A folder is not ignored if it holds a change that is not."""
        if not self._ignores_path(change.path, change.old, change.new):
            return self._is_new_cache_folder(change)
        # What is inside need only be looked at if the old rules ignored this path, it is now a folder, and the new
        # rules do not ignore it. Files that were added in it then go by the new rules.
        if change.old == ABSENT or kind_of(change.new) != FOLDER:
            return True
        if self._new_rules.ignores(change.path, is_folder=True):
            return True
        return self._ignores_all_inside(change)

    def would_ignore(self, path: bytes, entry: Entry) -> bool:
        """Whether the new rules ignore a path that holds `entry`. `ABSENT` counts as a file."""
        return self._ignores_path(path, ABSENT, entry)

    def _is_new_cache_folder(self, change: PathChange) -> bool:
        """Tools such as pytest give theirs a `.gitignore` that ignores all of it, so that git never sees the folder."""
        if change.old != ABSENT or kind_of(change.new) != FOLDER or change.path in self._never_ignored:
            return False
        return self._trees.child(subtree(change.new), b".gitignore") != ABSENT and self._ignores_all_inside(change)

    def _ignores_all_inside(self, change: PathChange) -> bool:
        inside = diff(self._trees, subtree(change.old), subtree(change.new), change.full_path)
        return all(self._ignores_path(change.path + b"/" + path, old, new) for path, old, new in inside)

    def _ignores_path(self, path: bytes, old: Entry, new: Entry) -> bool:
        if path in self._never_ignored:
            return False
        if old == ABSENT:
            return self._new_rules.ignores(path, is_folder=kind_of(new) == FOLDER)
        return self._old_rules.ignores(path, is_folder=kind_of(old) == FOLDER)
