"""Finds the decisions behind a file's lines, and behind each change of a plan's total diff."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_REBASE, DECISION_TYPE_UNDO
from takeback.plan.v1.history_pb2 import Author, PathAuthors
from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK, LAYOUT_FILES, Change, Entry
from takeback_plan.domain.authorship import Authorship
from takeback_plan.domain.corrections import undos_in_force
from takeback_plan.domain.state import RunRecord
from takeback_plan.domain.wording import full_path
from takeback_plan.downstream import Downstream
from takeback_plan.effects import wrote

MAX_BLAMED_BYTES = 8 << 20


class Version(NamedTuple):
    """What a file held at some point, and who had just made it so. None stands for the resource."""

    entry: Entry
    author: RunRecord | None


class Blame:
    """For one line of history, which ends at `head_checkpoint_id`."""

    def __init__(self, downstream: Downstream, line: Sequence[RunRecord], head_checkpoint_id: str) -> None:
        self._downstream = downstream
        self._line = line
        self._head = head_checkpoint_id
        self._undone = undos_in_force(line)

    def lines(self, resource: str, path: bytes) -> Authorship[RunRecord | None] | None:
        """None unless the file is text that can be blamed."""
        writers = [record for record in self._line if wrote(self._downstream, record, resource, path)]
        return self._trace(self._versions(resource, path, writers))

    def authors(self, base_checkpoint_id: str, *, include_ignored: bool) -> Iterator[PathAuthors]:
        writers = self._writers_by_path()
        for change in self._downstream.changes(base_checkpoint_id, self._head):
            kinds = {change.old_entry.kind, change.new_entry.kind}
            if kinds.isdisjoint((ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK)) or (change.ignored and not include_ignored):
                continue
            path = full_path(change.resource, change.path)
            found = self._authors_of(change, writers.get(path, []))
            named = [Author(decision_id=each.decision.decision_id, name=each.decision.name) for each in found]
            yield PathAuthors(path=path, authors=named)

    def _writers_by_path(self) -> dict[bytes, list[RunRecord]]:
        writers = defaultdict(list)
        for record in self._line:
            run = record.run
            if not record.stands:
                continue
            paths = list(run.changed_paths)
            if run.changed_path_count > len(paths):
                changes = self._downstream.changes(run.before_checkpoint_id, run.after_checkpoint_id)
                paths = [full_path(change.resource, change.path) for change in changes]
            for path in paths:
                writers[path].append(record)
        return writers

    def _authors_of(self, change: Change, writers: Sequence[RunRecord]) -> list[RunRecord]:
        candidates = [record for record in writers if self._can_be_author(record)]
        if len(writers) < 2 or change.layout != LAYOUT_FILES:
            return candidates[-1:]
        versions = self._versions(change.resource, change.path, writers)
        found = []
        if file := self._trace(versions):
            # An undo removes only what another decision wrote, and that leaves nothing of its own in the diff.
            found = [*file.authors, *(each for each in file.removers if each and not _is_undo(each))]
        else:
            found = _changers(versions, "content_id", "link_target", "kind")[-1:]
        if change.new_entry.kind and change.old_entry.mode != change.new_entry.mode:
            modes_changed = _changers([version for version in versions if version.entry.kind], "mode")
            found += modes_changed[-1:]
        by_depth = {record.depth: record for record in found if record and self._can_be_author(record)}
        return [by_depth[depth] for depth in sorted(by_depth)] or candidates[-1:]

    def _can_be_author(self, record: RunRecord) -> bool:
        return record.decision.type != DECISION_TYPE_REBASE and record.run.decision_id not in self._undone

    def _versions(self, resource: str, path: bytes, writers: Sequence[RunRecord]) -> list[Version]:
        """Whatever appears outside any run, or in a rebase, comes from the resource."""
        states: list[tuple[str, RunRecord | None]] = []
        for record in writers:
            author = None if record.decision.type == DECISION_TYPE_REBASE else record
            states.append((record.run.before_checkpoint_id, None))
            states.append((record.run.after_checkpoint_id, author))
        states.append((self._head, None))
        return [Version(self._downstream.entry(state, resource, path), author) for state, author in states]

    def _trace(self, versions: Sequence[Version]) -> Authorship[RunRecord | None] | None:
        if not _is_readable(versions[-1].entry):
            return None
        file = Authorship[RunRecord | None]()
        content_id = b""
        for entry, author in versions:
            if entry.content_id != content_id:
                file.rewrite(b"".join(self._downstream.read(entry)) if _is_readable(entry) else b"", author)
                content_id = entry.content_id
        return None if b"\0" in file.text else file


def _is_readable(entry: Entry) -> bool:
    return entry.kind == ENTRY_KIND_FILE and entry.size <= MAX_BLAMED_BYTES


def _is_undo(record: RunRecord) -> bool:
    return record.decision.type == DECISION_TYPE_UNDO


def _changers(versions: Sequence[Version], *fields: str) -> list[RunRecord | None]:
    """Those who changed one of these fields of the entry, oldest first."""
    return [
        after.author
        for before, after in pairwise(versions)
        if any(getattr(before.entry, field) != getattr(after.entry, field) for field in fields)
    ]
