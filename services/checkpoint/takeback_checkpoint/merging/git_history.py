"""Finds the steps' commits in checkpoints, for the sandbox service to read.

A step can have written anything in its `.git`, so only what names HEAD is read here, and only as text.
"""

from __future__ import annotations

import re

from takeback.sandbox.v1.transfer_pb2 import GitHistory
from takeback.type.v1.change_pb2 import LAYOUT_FILES
from takeback.type.v1.commit_pb2 import CommitSource
from takeback_checkpoint.changes.compare import PathChange
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.store.content import ContentReader, StoredFile
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.diff import diff
from takeback_checkpoint.tree.entries import ABSENT, FILE, kind_of
from takeback_checkpoint.tree.nodes import subtree
from takeback_checkpoint.tree.parts import by_resource, tree_of
from takeback_shared.errors import NotFoundError
from takeback_shared.reasons import Reason

_COMMIT_ID = re.compile(rb"[0-9a-f]{40}|[0-9a-f]{64}")
_OBJECT_FOLDERS = (b"objects", b"lfs/objects")
_MAX_SYMBOLIC_REFS = 5
_MAX_REFS_BYTES = 256 << 20


class _UnreadableHeadError(Exception):
    pass


class GitHistories:
    """One for each resource whose HEAD steps have moved, with the object files that they have added."""

    def __init__(
        self, checkpoints: CheckpointTable, content: ContentReader, source: CommitSource, base_checkpoint_id: str
    ) -> None:
        self._checkpoints = checkpoints
        self._content = content
        self._trees = content.trees()
        self._source = source
        self._base_checkpoint_id = base_checkpoint_id
        self.histories: list[GitHistory] = []
        self.files: list[PathChange] = []
        for resource, resource_id in sorted(source.resource_ids.items()):
            history = GitHistory(resource=resource, resource_id=resource_id)
            try:
                self._read(history)
            except _UnreadableHeadError:
                history.problem = "the sandbox's `.git` is gone, or its HEAD names no commit"
            if history.head or history.problem:
                self.histories.append(history)

    def _read(self, history: GitHistory) -> None:
        """Leaves `head` empty if there is no commit."""
        resource = history.resource
        first = self._git_folder(self._source.first_checkpoint_id, resource)
        reviewed = self._git_folder(self._source.checkpoint_id, resource)
        if first == reviewed:
            return
        head = self._head(reviewed)
        starts = [self._head(first), self._head(self._git_folder(self._base_checkpoint_id, resource))]
        if head in ("", *starts):
            return
        for step in self._source.undone_steps:
            before = self._head(self._git_folder(step.before_checkpoint_id, resource))
            after = self._head(self._git_folder(step.after_checkpoint_id, resource))
            if after not in ("", before):
                history.undone.add(before=before, after=after)
        history.head = head
        history.starts.extend(dict.fromkeys(starts))
        for folder in _OBJECT_FOLDERS:
            old, new = (subtree(self._trees.find(git_folder, folder)) for git_folder in (first, reviewed))
            for path, _, entry in diff(self._trees, old, new, f"{resource}/.git/".encode() + folder):
                if kind_of(entry) == FILE:
                    self.files.append(PathChange(resource, LAYOUT_FILES, folder + b"/" + path, ABSENT, entry))

    def _git_folder(self, checkpoint_id: str, resource: str) -> bytes:
        parts = by_resource(self._checkpoints.get(checkpoint_id).parts)
        if resource not in parts:
            raise NotFoundError(
                Reason.RESOURCE_NOT_FOUND,
                f"Checkpoint {checkpoint_id} has no resource {resource!r}. Name one of: {', '.join(parts)}.",
            )
        return subtree(self._trees.find(tree_of(parts[resource]), b".git"))

    def _head(self, git_folder: bytes) -> str:
        """Empty on a branch that has no commit yet."""
        text = self._text(git_folder, b"HEAD")
        for _ in range(_MAX_SYMBOLIC_REFS):
            if text is None or not text.startswith(b"ref: refs/") or text.endswith(b"/.invalid"):  # That is reftable.
                break
            ref = text.removeprefix(b"ref: ")
            text = self._text(git_folder, ref) or self._packed(git_folder, ref)
            if text is None:
                return ""
        if text is None or not _COMMIT_ID.fullmatch(text):
            raise _UnreadableHeadError
        return text.decode()

    def _packed(self, git_folder: bytes, ref: bytes) -> bytes | None:
        for line in (self._text(git_folder, b"packed-refs") or b"").split(b"\n"):
            commit, _, name = line.partition(b" ")
            if name == ref:
                return commit
        return None

    def _text(self, git_folder: bytes, path: bytes) -> bytes | None:
        entry = self._trees.find(git_folder, path)
        if entry == ABSENT:
            return None
        if kind_of(entry) != FILE or entries.size(entry) > _MAX_REFS_BYTES:
            raise _UnreadableHeadError
        return self._content.read(StoredFile.of(entry, b".git/" + path)).strip()
