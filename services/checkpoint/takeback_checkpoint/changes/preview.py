"""Decides what Apply writes and what it leaves out. Apply and every review take their changes from here."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from takeback.type.v1 import change_pb2 as pb
from takeback.type.v1 import notice_pb2
from takeback.type.v1.notice_pb2 import Notice
from takeback_checkpoint.changes.compare import PathChange
from takeback_checkpoint.changes.ignored import IgnoreClassifier, marked_changes
from takeback_checkpoint.store.content import ContentReader
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.diff import diff
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, Entry, kind_of
from takeback_checkpoint.tree.nodes import EMPTY, subtree
from takeback_checkpoint.tree.parts import Parts, pair_up, tree_of
from takeback_shared.contracts.notices import MAX_PATHS, notice
from takeback_shared.contracts.writable import git_folders_of, mode_in_commit, setid_bits_left_out
from takeback_shared.paths import parent_of

_NOTICE_KINDS = {
    pb.LEFT_OUT_IGNORED: notice_pb2.NOTICE_KIND_IGNORED,
    pb.LEFT_OUT_INSIDE_GIT: notice_pb2.NOTICE_KIND_INSIDE_GIT,
}


def previewed_changes(
    content: ContentReader,
    old: Parts,
    new: Parts,
    preview: pb.ApplyPreview | None,
    *,
    include_ignored: bool,
    base: Parts = (),
    include_hidden: bool = False,
    after: bytes = b"",
) -> Iterator[PathChange]:
    """The changes as Apply would write them onto `base`, or else onto `old`. With no preview, as they were made."""
    found = marked_changes(content, old, new, include_hidden=include_hidden, after=after)
    if preview is None:
        yield from found
        return
    base_trees = {part.resource: tree_of(part) for part in base or old}
    previews = {
        resource: _ResourcePreview(
            content,
            base_trees.get(resource, EMPTY),
            IgnoreClassifier(content, pair.old, pair.new),
            include_ignored=include_ignored,
            as_commit=resource in preview.branch_resources,
        )
        for resource, pair in pair_up(old, new).items()
        if resource not in preview.in_place_resources
    }
    for change in found:
        if change.layout == pb.LAYOUT_FILES and change.resource in previews:
            yield previews[change.resource].as_written(change)
        else:
            yield change


def left_out_notices(previewed: Iterable[PathChange]) -> list[Notice]:
    counts = Counter[tuple[notice_pb2.NoticeKind.ValueType, str]]()
    first_paths = defaultdict(list)
    for change in previewed:
        kind = notice_pb2.NOTICE_KIND_SETID if change.left_out_mode else _NOTICE_KINDS.get(change.left_out)
        if kind is not None:
            counts[kind, change.resource] += 1
            if counts[kind, change.resource] <= MAX_PATHS:
                first_paths[kind, change.resource].append(change.path)
    return [notice(kind, resource, first_paths[kind, resource], count) for (kind, resource), count in counts.items()]


class _ResourcePreview:
    """What Apply does with the changes to one resource's files."""

    def __init__(
        self,
        content: ContentReader,
        base_tree: bytes,
        classifier: IgnoreClassifier,
        *,
        include_ignored: bool,
        as_commit: bool,
    ) -> None:
        self._trees = content.trees()
        self._base_tree = base_tree
        self._classifier = classifier
        self._include_ignored = include_ignored
        self._as_commit = as_commit
        self._git_folder_exists: dict[bytes, bool] = {}
        # For each removed folder that has been looked into, whether it stays.
        self._stays: dict[bytes, bool] = {}

    def as_written(self, change: PathChange) -> PathChange:
        if change.ignored and not self._include_ignored:
            return change._replace(left_out=pb.LEFT_OUT_IGNORED)
        if self._is_inside_existing_git(change.path):
            return change._replace(left_out=pb.LEFT_OUT_INSIDE_GIT)
        if self._as_commit:
            return _in_commit(change)
        if kind_of(change.old) == FOLDER and change.new == ABSENT and self._holds_what_stays(change):
            return change._replace(left_out=pb.LEFT_OUT_FOLDER_NOT_EMPTY)
        return _without_new_setid(change)

    def _is_inside_existing_git(self, path: bytes) -> bool:
        for folder in git_folders_of(path):
            if folder not in self._git_folder_exists:
                self._git_folder_exists[folder] = self._trees.find(self._base_tree, folder) != ABSENT
            if self._git_folder_exists[folder]:
                return True
        return False

    def _holds_what_stays(self, removed: PathChange) -> bool:
        """One walk answers for the folder and for all those inside it."""
        if removed.path not in self._stays:
            self._stays[removed.path] = False
            for name, old, new in diff(self._trees, subtree(removed.old), EMPTY, removed.full_path):
                inside = removed._replace(path=removed.path + b"/" + name, old=old, new=new)
                if kind_of(old) == FOLDER:
                    self._stays.setdefault(inside.path, False)
                is_ignored = not self._include_ignored and self._classifier.ignores(inside)
                if is_ignored or self._is_inside_existing_git(inside.path):
                    self._keep_folders_above(inside.path)
        return self._stays[removed.path]

    def _keep_folders_above(self, path: bytes) -> None:
        folder = parent_of(path)
        while self._stays.get(folder) is False:
            self._stays[folder] = True
            folder = parent_of(folder)


def _without_new_setid(change: PathChange) -> PathChange:
    old = change.old
    new = change.new
    if kind_of(new) != FILE:
        return change
    same_content = kind_of(old) == FILE and entries.object_id(old) == entries.object_id(new)
    bits = setid_bits_left_out(entries.mode(new), entries.mode(old), same_content=same_content)
    if not bits:
        return change
    written = _with_mode(new, entries.mode(new) & ~bits)
    left_out = pb.LEFT_OUT_SETID if written == old else pb.LEFT_OUT_UNSPECIFIED
    return change._replace(new=written, left_out=left_out, left_out_mode=bits)


def _in_commit(change: PathChange) -> PathChange:
    old = _entry_in_commit(change.old)
    new = _entry_in_commit(change.new)
    if old == new:
        return change._replace(left_out=pb.LEFT_OUT_NOT_IN_A_COMMIT)
    return change._replace(old=old, new=new, left_out_mode=_without_new_setid(change).left_out_mode)


def _entry_in_commit(entry: Entry) -> Entry:
    if kind_of(entry) == FILE:
        return _with_mode(entry, mode_in_commit(entries.mode(entry)))
    return ABSENT if kind_of(entry) == FOLDER else entry


def _with_mode(file: Entry, mode: int) -> Entry:
    return entries.file(mode, entries.size(file), entries.object_id(file))
