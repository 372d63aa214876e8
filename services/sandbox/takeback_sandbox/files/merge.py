"""The one three-way merge: incoming changes, into a folder that may have moved on from the state that they start at."""

from __future__ import annotations

import enum
import io
from typing import BinaryIO

from blake3 import blake3

from takeback_sandbox.entries import (
    FILE,
    FOLDER,
    Change,
    Conflict,
    Entry,
    FileTime,
    is_kind,
    join,
    not_folder,
    only_folder,
)
from takeback_sandbox.errors import reading
from takeback_sandbox.files import bytecode, merge_text
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.merge_renames import PathVersions, follow_renames
from takeback_sandbox.sandbox import Incoming
from takeback_shared.contracts.file_times import GAP, LONG_AGO
from takeback_shared.contracts.renames import is_text
from takeback_shared.paths import ancestors, parent_of

_MAX_TEXT_BYTES = 32 << 20
_TEXT_BYTES_AT_ONCE = 64 << 20
_BOTH = "changed on both sides"


class OnConflict(enum.Enum):
    REPORT = enum.auto()
    SPARE_IGNORED = enum.auto()
    """An ignored path that conflicts stays as it is, and is no conflict. It can be built again."""
    MARK = enum.auto()
    """Text gets conflict markers."""


class TargetChangesNeededError(Exception):
    """A rename could decide this merge, and only the target's changes can tell."""


class FileMerge:
    """Works out `writes`, `times` and `conflicts`, and is the content for those writes. It changes nothing."""

    def __init__(self, incoming: Incoming, target: Folder, on_conflict: OnConflict = OnConflict.REPORT) -> None:
        self._incoming = incoming
        self._target = target
        self._on_conflict = on_conflict
        self._adds_files = any(not_folder(new) and not not_folder(old) for _, old, new in incoming.changes)
        self._removed_by_target = {path: old for path, old, new in incoming.target_changes if new is None}
        self._texts: dict[bytes, bytes] = {}
        self._marked: set[bytes] = set()
        self._writes: dict[bytes, Change] = {}
        self.conflicts: list[Conflict] = []
        self.spared: list[bytes] = []
        """The ignored paths that conflict."""

        if self._adds_files and incoming.staying_folders:
            self._consider_renames(incoming.staying_folders[0].path)
        self._paths = {change.path: self._versions(change) for change in sorted(incoming.changes)}
        with reading(b""):
            self.conflicts += follow_renames(self._paths, incoming, target)
        self._merge_paths()
        self._keep_unmoved_files()
        self._drop_misleading_bytecode()
        for path in sorted(self._writes, reverse=True):
            with reading(path):
                self._keep_folder_in_use(path)
        for path in sorted(self._writes):
            with reading(path):
                self._find_room(path)
        self.conflicts.sort()
        self.writes = sorted(self._writes.values())
        self.times = self._times()
        del self._paths, self._writes  # They can be large, and the writing can take long.

    def open(self, content_id: bytes) -> BinaryIO:
        if content_id in self._texts:
            return io.BytesIO(self._texts[content_id])
        return self._incoming.content.open(content_id)

    def _versions(self, change: Change) -> PathVersions:
        path, old, new = change
        with reading(path):
            present = self._target.entry(path)
        if not_folder(old) and present != old:
            deleted_by_us = not_folder(present) is None
            deleted_by_them = not_folder(new) is None
            if deleted_by_us or (deleted_by_them and self._adds_files):
                self._consider_renames(path)
        return PathVersions(old, new, present, path, path, present)

    def _consider_renames(self, path: bytes) -> None:
        if self._incoming.can_ask_for_target_changes and path not in self._incoming.ignored:
            raise TargetChangesNeededError

    def _merge_paths(self) -> None:
        waiting: dict[bytes, merge_text.TextVersions] = {}
        waiting_bytes = 0
        for path, versions in sorted(self._paths.items()):
            with reading(path):
                texts = self._merge_path(path, versions)
            if texts is not None:
                waiting[path] = texts
                waiting_bytes += sum(map(len, texts))
            if waiting_bytes > _TEXT_BYTES_AT_ONCE:
                self._merge_texts(waiting)
                waiting = {}
                waiting_bytes = 0
        if waiting:
            self._merge_texts(waiting)

    def _merge_path(self, path: bytes, versions: PathVersions) -> merge_text.TextVersions | None:
        """Returns the texts that are yet to be merged, if it comes to that."""
        base = versions.base
        theirs = versions.theirs
        ours = versions.ours
        if ours == base:
            self._write(path, theirs)
        elif ours == theirs or theirs == base:
            self._take_ours(path)
        elif base and theirs and ours and base.kind == theirs.kind == ours.kind == FILE:
            return self._merge_file(path, base, theirs, ours)
        else:
            self._merge_kinds(path, base, theirs, ours)
        return None

    def _merge_kinds(self, path: bytes, base: Entry | None, theirs: Entry | None, ours: Entry | None) -> None:
        """As in git, a file and a folder of one name come and go independently, as long as only one is left."""
        if not is_kind(base, FOLDER) and is_kind(theirs, FOLDER) and is_kind(ours, FOLDER):
            return  # Both made it, with different modes.
        left = []
        for aspect in (not_folder, only_folder):
            if aspect(ours) == aspect(base):
                left.append(aspect(theirs))
            elif aspect(theirs) in (aspect(base), aspect(ours)):
                left.append(aspect(ours))
            else:
                self._conflict(path, _reason(aspect(base), aspect(theirs), aspect(ours)))
                return
        file_left, folder_left = left
        if file_left and folder_left:
            self._conflict(path, "is a file on one side and a folder on the other")
        else:
            self._write(path, file_left or folder_left)

    def _merge_file(self, path: bytes, base: Entry, theirs: Entry, ours: Entry) -> merge_text.TextVersions | None:
        if ours.data == base.data:
            self._write(path, theirs._replace(mode=_merged_mode(base, theirs, ours)))
        elif theirs.data in (base.data, ours.data):
            self._take_ours(path, _merged_mode(base, theirs, ours))
        elif max(base.size, theirs.size, ours.size) > _MAX_TEXT_BYTES:
            self._conflict(path, _BOTH)
        else:
            content = self._incoming.content
            with content.open(base.data) as base_file, content.open(theirs.data) as their_file:
                texts = merge_text.TextVersions(base_file.read(), self._read_ours(path), their_file.read())
            if all(map(is_text, texts)):
                return texts
            self._conflict(path, _BOTH)
        return None

    def _merge_texts(self, waiting: dict[bytes, merge_text.TextVersions]) -> None:
        for path, (text, clean) in zip(waiting, merge_text.merge_texts(list(waiting.values())), strict=True):
            versions = self._paths[path]
            assert versions.base is not None
            assert versions.theirs is not None
            assert versions.ours is not None
            if not clean:
                self._conflict(path, _BOTH)
                self._marked.add(path)
            if clean or self._on_conflict is OnConflict.MARK:
                self._write_bytes(path, text, _merged_mode(versions.base, versions.theirs, versions.ours))

    def _take_ours(self, path: bytes, mode: int | None = None) -> None:
        """Writes the target's own version again, if it is to get another name or mode."""
        ours = self._paths[path].ours
        wanted = ours
        if ours is not None and mode is not None:
            wanted = ours._replace(mode=mode)
        if wanted == self._paths[path].present:
            return
        if wanted is None or wanted.kind != FILE:
            self._write(path, wanted)
        elif wanted.size > _MAX_TEXT_BYTES:
            self._conflict(path, _BOTH)
        else:
            self._write_bytes(path, self._read_ours(path), wanted.mode)

    def _read_ours(self, path: bytes) -> bytes:
        with self._target.open(self._paths[path].our_path) as file:
            return file.read()

    def _write_bytes(self, path: bytes, content: bytes, mode: int) -> None:
        content_id = blake3(content).digest()
        self._texts[content_id] = content
        self._write(path, Entry(FILE, mode, len(content), content_id))

    def _write(self, path: bytes, entry: Entry | None) -> None:
        present = self._paths[path].present
        if entry != present:
            self._writes[path] = Change(path, present, entry)

    def _conflict(self, path: bytes, reason: str) -> None:
        if self._on_conflict is OnConflict.SPARE_IGNORED and path in self._incoming.ignored:
            self.spared.append(path)
        else:
            self.conflicts.append(Conflict(path, reason))

    def _keep_unmoved_files(self) -> None:
        """A file that conflicts at its new name keeps the old one, or the target's edits would go with that."""
        for path, versions in self._paths.items():
            if versions.our_path != path and path not in self._writes:
                self._writes.pop(versions.our_path, None)

    def _drop_misleading_bytecode(self) -> None:
        """Python would take it for that of the target's own version of the source, if that is of the same second."""
        changed_by_target = {change.path for change in self._incoming.target_changes}
        for path in list(filter(bytecode.is_bytecode, self._writes)):
            new = self._writes[path].new
            if new is not None and new.kind == FILE and bytecode.source_of(path) in changed_by_target:
                with reading(path):
                    source = self._target.stat(bytecode.source_of(path))
                    if source and int(source.st_mtime) == bytecode.source_second(self.open(new.data)):
                        del self._writes[path]

    def _keep_folder_in_use(self, path: bytes) -> None:
        """A folder goes only if all that is in it goes."""
        _, old, new = self._writes[path]
        if not is_kind(old, FOLDER) or is_kind(new, FOLDER):
            return
        inside = (self._writes.get(join(path, name)) for name in self._target.names(path))
        if all(child is not None and child.new is None for child in inside):
            return
        if self._adds_files:
            self._consider_renames(path)
        del self._writes[path]
        if new is not None:
            self._conflict(path, "is a folder that still holds other files")

    def _find_room(self, path: bytes) -> None:
        """An added path needs a folder to be in. As in git, one that the target has merely removed comes back."""
        if self._writes[path].old is not None or is_kind(self._result(parent_of(path)), FOLDER):
            return
        self._consider_renames(path)
        missing = [folder for folder in ancestors(path) if not is_kind(self._result(folder), FOLDER)]
        folders = {folder: only_folder(self._removed_by_target.get(folder)) for folder in missing}
        if path in self._incoming.ignored or any(map(self._result, missing)) or not all(folders.values()):
            del self._writes[path]
            self._conflict(path, "was added to a folder that is no longer there")
            return
        for folder, entry in folders.items():
            self._writes[folder] = Change(folder, None, entry)

    def _result(self, path: bytes) -> Entry | None:
        return self._writes[path].new if path in self._writes else self._target.entry(path)

    def _times(self) -> dict[bytes, FileTime]:
        sent = self._incoming.times
        changed = {change.path for change in self._incoming.changes}
        times = {path: time for path, time in sent.items() if path not in changed}
        for path, versions in self._paths.items():
            holds_theirs = path in self._writes or versions.present == versions.theirs
            if holds_theirs and versions.their_path in sent:
                times[path] = sent[versions.their_path]
        for path in self._marked.intersection(self._incoming.ignored, self._writes):
            times[path] = FileTime(LONG_AGO, exact=True)  # No build has made this.
        # What is spared may have been built from an ignored file that now gets an old time.
        oldest = min((time.nanoseconds for time in times.values() if time.exact), default=None)
        if oldest is not None:
            for path in self.spared:
                status = self._target.stat(path)
                if status is not None and status.st_mtime_ns >= oldest:
                    times[path] = FileTime(oldest - GAP, exact=True)
        return times


def _merged_mode(base: Entry, theirs: Entry, ours: Entry) -> int:
    """Each bit is merged on its own."""
    changed_by_them = base.mode ^ theirs.mode
    changed_by_us = base.mode ^ ours.mode
    return ours.mode ^ (changed_by_them & ~changed_by_us)


def _reason(base: Entry | None, theirs: Entry | None, ours: Entry | None) -> str:
    if base is None:
        return "was added on both sides"
    if theirs is None or ours is None:
        return "was deleted on one side and changed on the other"
    return _BOTH
