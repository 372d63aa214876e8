"""Follows both sides' renames, so that the versions of one file meet in a merge whatever its names."""

from __future__ import annotations

import stat
from dataclasses import dataclass

from takeback_sandbox.entries import FOLDER, SYMLINK, Change, Conflict, Entry, is_kind, join, not_folder
from takeback_sandbox.files.folder import Folder, is_absent
from takeback_sandbox.sandbox import Incoming
from takeback_shared.contracts import renames
from takeback_shared.contracts.renames import ComparedFile, MergeSide, Rename
from takeback_shared.paths import ancestors, parent_of, path_in_message


@dataclass(slots=True)
class PathVersions:
    """What is merged into one path."""

    base: Entry | None
    theirs: Entry | None
    """What the incoming changes have made of `base`."""
    ours: Entry | None
    """What the target has made of it."""
    their_path: bytes
    our_path: bytes
    present: Entry | None
    """What the target holds at this very path. That is `ours`, unless the file is being moved here."""


def follow_renames(paths: dict[bytes, PathVersions], incoming: Incoming, target: Folder) -> list[Conflict]:
    """Rearranges `paths`, which has each incoming change under its own path. Returns the renames that conflict."""
    if not incoming.target_changes:
        return []
    return _Follower(paths, incoming, target).follow()


class _Follower:
    def __init__(self, paths: dict[bytes, PathVersions], incoming: Incoming, target: Folder) -> None:
        self._paths = paths
        self._content = incoming.content
        self._target = target
        not_ignored = [change for change in incoming.changes if change.path not in incoming.ignored]
        self._theirs = _side([*not_ignored, *incoming.staying_folders])
        self._ours = _side(incoming.target_changes)
        self._conflicts: list[Conflict] = []

    def follow(self) -> list[Conflict]:
        theirs = self._theirs
        ours = self._ours
        their_renames = renames.find_renames(theirs, theirs.contested(ours), self._read_sent, self._read_sent)
        our_renames = renames.find_renames(ours, ours.contested(theirs), self._read_sent, self._read_target)
        our_renames = {path: rename for path, rename in our_renames.items() if self._has_moved(path, rename.path)}
        for path, rename in their_renames.items():
            if path in our_renames:
                self._renamed_by_both(path, rename.path, our_renames[path].path)
            else:
                self._renamed_by_them(path, rename.path)
        for path, rename in our_renames.items():
            if path in theirs.changed and path not in their_renames:
                self._renamed_by_us(path, rename.path)
        for path, moved in self._added_to_renamed_folders(ours, our_renames, theirs, their_renames):
            self._move_theirs(path, moved)
        for path, moved in self._added_to_renamed_folders(theirs, their_renames, ours, our_renames):
            self._move_ours(path, moved)
        return self._conflicts

    def _renamed_by_both(self, old_path: bytes, their_path: bytes, our_path: bytes) -> None:
        if their_path == our_path:
            self._paths[their_path].base = self._paths[old_path].base
            return
        origin = path_in_message(old_path)
        for path, other in ((their_path, our_path), (our_path, their_path)):
            self._conflict(path, f"was renamed from {origin}, which the other side renamed to {path_in_message(other)}")

    def _renamed_by_them(self, old_path: bytes, new_path: bytes) -> None:
        source = self._paths[old_path]
        destination = self._paths[new_path]
        ours = not_folder(source.ours)
        if ours is None:
            self._conflict(
                new_path, f"was renamed from {path_in_message(old_path)} on one side and deleted on the other"
            )
        elif ours != source.base and _is_same_kind(source.base, ours) and not_folder(destination.ours) is None:
            destination.base = source.base
            destination.ours = ours
            destination.our_path = old_path
            source.base = ours

    def _renamed_by_us(self, old_path: bytes, new_path: bytes) -> None:
        source = self._paths[old_path]
        theirs = not_folder(source.theirs)
        if theirs is None:
            self._conflict(
                new_path, f"was renamed from {path_in_message(old_path)} on one side and deleted on the other"
            )
        elif _is_same_kind(source.base, theirs) and not self._they_write(new_path):
            ours = self._target.entry(new_path)
            self._paths[new_path] = PathVersions(source.base, theirs, ours, old_path, new_path, present=ours)
            del self._paths[old_path]

    def _added_to_renamed_folders(
        self, renamer: MergeSide, its_renames: dict[bytes, Rename], other: MergeSide, other_renames: dict[bytes, Rename]
    ) -> list[tuple[bytes, bytes]]:
        """The files that `other` has put in folders that `renamer` has renamed, each with where it would belong.

        Like git, this takes such a file for a conflict: only a person knows whether it should move along.
        """
        orphaned = renamer.orphaned_folders(other)
        if not orphaned:
            return []
        folders = renames.renamed_folders(renamer, its_renames)
        renamed_away = renames.renamed_folders(other, other_renames)
        added = []
        for path in sorted(other.added):
            folder = next((folder for folder in ancestors(path) if folder in folders), None)
            if folder is None or not renames.is_below(path, orphaned):
                continue
            places = folders[folder]
            if len(places) > 1:
                self._conflict(path, f"was added to {path_in_message(folder)}, which the other side split up")
            elif places[0] not in renamed_away:
                added.append((path, join(places[0], path[len(folder) + 1 :])))
        return added

    def _move_theirs(self, path: bytes, moved: bytes) -> None:
        if path in self._paths and self._is_free(moved):
            self._paths[moved] = self._paths.pop(path)
            self._paths[moved].present = None
            self._conflict(moved, f"was added as {path_in_message(path)}, in a folder that the other side renamed")
        else:
            self._conflict(path, "was added to a folder that the other side renamed")

    def _move_ours(self, path: bytes, moved: bytes) -> None:
        """It stays where it is: a merge never moves what it was not sent."""
        if not_folder(self._target.entry(path)) is not None:
            self._conflict(
                path, f"was added to a folder that the other side renamed; it would be {path_in_message(moved)}"
            )

    def _they_write(self, path: bytes) -> bool:
        return path in self._paths and self._paths[path].theirs is not None

    def _is_free(self, path: bytes) -> bool:
        status = self._target.stat(path)
        return path not in self._paths and status is None and self._target.stat(parent_of(path)) is not None

    def _has_moved(self, old_path: bytes, new_path: bytes) -> bool:
        """The target's changes were listed a moment ago, or from working files where the target is a commit."""
        return not self._holds_a_file(old_path) and self._holds_a_file(new_path)

    def _holds_a_file(self, path: bytes) -> bool:
        status = self._target.stat(path)
        return status is not None and not stat.S_ISDIR(status.st_mode)

    def _conflict(self, path: bytes, reason: str) -> None:
        self._conflicts.append(Conflict(path, reason))

    def _read_sent(self, file: ComparedFile) -> bytes:
        with self._content.open(file.identity) as content:
            return content.read()

    def _read_target(self, file: ComparedFile) -> bytes:
        try:
            with self._target.open(file.path) as content:
                return content.read(renames.MAX_COMPARED_BYTES)
        except OSError as failure:
            if is_absent(failure):
                return b""
            raise


def _is_same_kind(base: Entry | None, changed: Entry) -> bool:
    """A symlink in a file's place is not that file, so it does not follow the file's rename."""
    return is_kind(base, changed.kind)


def _side(changes: list[Change]) -> MergeSide:
    side = MergeSide()
    for path, old, new in changes:
        side.note(path, _file(path, old), _file(path, new), is_kind(old, FOLDER) and not is_kind(new, FOLDER))
    return side


def _file(path: bytes, entry: Entry | None) -> ComparedFile | None:
    if entry is None or entry.kind == FOLDER:
        return None
    return ComparedFile(path, entry.kind == SYMLINK, entry.size, entry.data)
