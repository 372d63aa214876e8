"""Finds the decisions behind a file's lines, and behind each change of a plan's total diff."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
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


class Write(NamedTuple):
    """A run that wrote a file, with the file's path before and after it."""

    record: RunRecord
    old_path: bytes
    path: bytes


class Blame:
    """For one line of history, which ends at `head_checkpoint_id`."""

    def __init__(self, downstream: Downstream, line: Sequence[RunRecord], head_checkpoint_id: str) -> None:
        self._downstream = downstream
        self._line = line
        self._head = head_checkpoint_id
        self._undone = undos_in_force(line)
        self._renames: dict[str, dict[bytes, bytes]] = {}

    def lines(self, resource: str, path: bytes) -> Authorship[RunRecord | None] | None:
        """None unless the file is text that can be blamed."""

        def writers_of(path: bytes) -> list[RunRecord]:
            return [record for record in self._line if wrote(self._downstream, record, resource, path)]

        return self._trace(self._versions(resource, path, self._writes(resource, path, writers_of)))

    def authors(self, base_checkpoint_id: str, *, include_ignored: bool) -> Iterator[PathAuthors]:
        writers = self._writers_by_path()
        for change in self._downstream.changes(base_checkpoint_id, self._head):
            kinds = {change.old_entry.kind, change.new_entry.kind}
            if kinds.isdisjoint((ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK)) or (change.ignored and not include_ignored):
                continue
            path = full_path(change.resource, change.path)
            found = self._authors_of(change, writers)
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

    def _authors_of(self, change: Change, all_writers: Mapping[bytes, Sequence[RunRecord]]) -> list[RunRecord]:
        resource = change.resource

        def writers_of(path: bytes) -> Sequence[RunRecord]:
            return all_writers.get(full_path(resource, path), ())

        writers = writers_of(change.path)
        candidates = [record for record in writers if self._can_be_author(record)]
        if change.layout != LAYOUT_FILES or not writers:
            return candidates[-1:]
        if len(writers) == 1:
            old_path = None if change.old_entry.kind else self._old_path(writers[0], resource, change.path)
            if old_path is None or len(writers_of(old_path)) == 1:
                return candidates
        writes = self._writes(resource, change.path, writers_of)
        versions = self._versions(resource, change.path, writes)
        found: list[RunRecord | None]
        if file := self._trace(versions):
            # An undo removes only what another decision wrote, and that leaves nothing of its own in the diff.
            found = [*file.authors, *(each for each in file.removers if each and not _is_undo(each))]
        else:
            found = _changers(versions, "content_id", "link_target", "kind")[-1:]
        if change.new_entry.kind and change.old_entry.mode != change.new_entry.mode:
            modes_changed = _changers([version for version in versions if version.entry.kind], "mode")
            found += modes_changed[-1:]
        if writes[0].old_path != change.path:
            found += [write.record for write in writes if write.old_path != write.path][-1:]
        by_depth = {record.depth: record for record in found if record and self._can_be_author(record)}
        return [by_depth[depth] for depth in sorted(by_depth)] or candidates[-1:]

    def _can_be_author(self, record: RunRecord) -> bool:
        return record.decision.type != DECISION_TYPE_REBASE and record.run.decision_id not in self._undone

    def _writes(self, resource: str, path: bytes, writers_of: Callable[[bytes], Sequence[RunRecord]]) -> list[Write]:
        """The runs that wrote a file under this name and its earlier ones, oldest first."""
        writes = []
        writers = list(writers_of(path))
        while writers:
            record = writers.pop()
            is_new = not self._downstream.entry(record.run.before_checkpoint_id, resource, path).kind
            old_path = self._old_path(record, resource, path) if is_new else None
            writes.append(Write(record, old_path or path, path))
            if old_path:
                path = old_path
                writers = [earlier for earlier in writers_of(path) if earlier.depth < record.depth]
        return writes[::-1]

    def _old_path(self, record: RunRecord, resource: str, path: bytes) -> bytes | None:
        """Where a file was, if this run renamed it."""
        run = record.run
        if run.changed_path_count > 1 and run.run_id not in self._renames:
            found = self._downstream.changes(run.before_checkpoint_id, run.after_checkpoint_id, find_renames=True)
            self._renames[run.run_id] = {full_path(c.resource, c.path): c.old_path for c in found if c.old_path}
        return self._renames.get(run.run_id, {}).get(full_path(resource, path))

    def _versions(self, resource: str, path: bytes, writes: Sequence[Write]) -> list[Version]:
        """Whatever appears outside any run, or in a rebase, comes from the resource."""
        entry = self._downstream.entry
        versions = []
        for record, old_path, new_path in writes:
            author = None if record.decision.type == DECISION_TYPE_REBASE else record
            versions.append(Version(entry(record.run.before_checkpoint_id, resource, old_path), None))
            versions.append(Version(entry(record.run.after_checkpoint_id, resource, new_path), author))
        return [*versions, Version(entry(self._head, resource, path), None)]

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
