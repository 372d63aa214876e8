"""The one three-way merge: changes from old to new, into a folder that may have moved on from old."""

from __future__ import annotations

import io
from typing import BinaryIO

from blake3 import blake3

from takeback_sandbox.files.folder import Folder
from takeback_sandbox.git.command import Git
from takeback_sandbox.model import FILE, FOLDER, Change, Conflict, Entry, is_kind, join, parent_of
from takeback_sandbox.problems import path_failed
from takeback_sandbox.strategy import Content
from takeback_sandbox.temporary import temporary_folder

_MAX_TEXT_BYTES = 32 << 20
_BOTH = "changed on both sides"


class Merge:
    """Works out `writes` and `conflicts`, and is the content for those writes. It changes nothing."""

    def __init__(self, changes: list[Change], content: Content, target: Folder, mark_conflicts: bool = False) -> None:
        self._content = content
        self._target = target
        self._mark_conflicts = mark_conflicts
        self._texts: dict[bytes, bytes] = {}
        self._writes: dict[bytes, Change] = {}
        self.conflicts: list[Conflict] = []
        ordered = sorted(changes, key=lambda change: change.path)
        # Emptied folders are judged from the inside out, and then additions from the outside in.
        for stage, sequence in ((self._path, ordered), (self._removal, ordered[::-1]), (self._addition, ordered)):
            for change in sequence:
                try:
                    stage(change)
                except OSError as failure:
                    raise path_failed("read", change.path, failure) from None
        self.conflicts.sort()
        self.writes = list(self._writes.values())

    def open(self, content_id: bytes) -> BinaryIO:
        return io.BytesIO(self._texts[content_id]) if content_id in self._texts else self._content.open(content_id)

    def _path(self, change: Change) -> None:
        path, old, new = change
        now = self._target.entry(path)
        if now == new or (old is None and is_kind(now, FOLDER) and is_kind(new, FOLDER)):
            return
        if now == old:
            self._writes[path] = change
        elif old is None:
            self.conflicts.append(Conflict(path, "was added on both sides"))
        elif now is None or new is None:
            self.conflicts.append(Conflict(path, "was deleted on one side and changed on the other"))
        elif not old.kind == new.kind == now.kind == FILE:
            self.conflicts.append(Conflict(path, _BOTH))
        elif (merged := self._file(path, old, new, now)) != now:
            self._writes[path] = Change(path, now, merged)

    def _file(self, path: bytes, old: Entry, new: Entry, now: Entry) -> Entry:
        mode = now.mode ^ ((old.mode ^ new.mode) & ~(old.mode ^ now.mode))  # Each bit is merged on its own.
        if now.data == old.data:
            return new._replace(mode=mode)
        kept = new.data in (old.data, now.data)
        if kept and mode == now.mode:
            return now
        if max(old.size, new.size, now.size) > _MAX_TEXT_BYTES:
            self.conflicts.append(Conflict(path, _BOTH))
            return now
        with self._target.open(path) as file:
            text = file.read()
        if not kept:
            with self._content.open(old.data) as before, self._content.open(new.data) as after:
                merged, clean = merge_text(before.read(), after.read(), text)
            if not clean:
                self.conflicts.append(Conflict(path, _BOTH))
            if merged is None or not (clean or self._mark_conflicts):
                return now
            text = merged
        content_id = blake3(text).digest()
        self._texts[content_id] = text
        return Entry(FILE, mode, len(text), content_id)

    def _removal(self, change: Change) -> None:
        """A folder goes only if all that is in it goes."""
        write = self._writes.get(change.path)
        if write is None or not is_kind(write.old, FOLDER) or is_kind(write.new, FOLDER):
            return
        inside = (self._writes.get(join(write.path, name)) for name in self._target.names(write.path))
        if any(child is None or child.new is not None for child in inside):
            del self._writes[write.path]
            if write.new is not None:
                self.conflicts.append(Conflict(write.path, "is a folder that still holds other files"))

    def _addition(self, change: Change) -> None:
        write, parent = self._writes.get(change.path), parent_of(change.path)
        if write is None or write.old is not None:
            return
        if not is_kind(self._writes[parent].new if parent in self._writes else self._target.entry(parent), FOLDER):
            del self._writes[write.path]
            self.conflicts.append(Conflict(write.path, "was added to a folder that is no longer there"))


def merge_text(old: bytes, new: bytes, now: bytes) -> tuple[bytes | None, bool]:
    """The merged text, with markers unless it is clean. None if one of the three is not text."""
    if any(b"\0" in text for text in (old, new, now)):
        return None, False
    with temporary_folder() as scratch:
        for name, text in (("now", now), ("old", old), ("new", new)):
            (scratch / name).write_bytes(text)
        labels = ("-L", "plan", "-L", "base", "-L", "incoming")
        # The exit status counts the conflicts, up to 127.
        done = Git(scratch).attempt("merge-file", "-p", *labels, "now", "old", "new", accept=range(128))
    return done.stdout, done.returncode == 0
