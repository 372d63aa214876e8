"""Finds the decisions behind a file's lines, and behind each change of a plan's total diff."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_REBASE, DECISION_TYPE_UNDO
from takeback.plan.v1.history_pb2 import Author, PathAuthors
from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK, LAYOUT_FILES, Change, Entry
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.authorship import Authorship
from takeback_plan.domain.correction_checks import undos_in_force
from takeback_plan.domain.records import RunRecord
from takeback_shared.paths import full_path

MAX_BLAMED_BYTES = 8 << 20
_FILES_AT_ONCE = 200
_READ_AHEAD_BYTES = 16 << 20
_READ_AHEAD_VERSIONS = 2000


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

    def __init__(self, clients: ServiceClients, line: Sequence[RunRecord], head_checkpoint_id: str) -> None:
        self._clients = clients
        self._line = line
        self._head = head_checkpoint_id
        self._undone = undos_in_force(line)
        self._ever_undone = {record.decision.target_decision_id for record in line if _is_undo(record)}
        self._renames: dict[str, dict[bytes, bytes]] = {}
        # What `authors` has fetched in bulk: each run's changes by path, and the versions of the files in hand.
        self._effects: dict[str, dict[bytes, Change]] = {}
        self._contents: dict[bytes, bytes] = {}

    def lines(self, resource: str, path: bytes) -> Authorship[RunRecord | None] | None:
        """None unless the file is text that can be blamed."""

        def writers_of(path: bytes) -> list[RunRecord]:
            return [record for record in self._line if wrote(self._clients, record, resource, path)]

        writes = self._writes(resource, path, writers_of)
        return self._trace(self._versions(resource, writes, self._clients.entry(self._head, resource, path)))

    def authors(self, base_checkpoint_id: str, *, include_ignored: bool) -> Iterator[PathAuthors]:
        writers = self._writers_by_path()
        changes = (
            change
            for change in self._clients.changes(base_checkpoint_id, self._head)
            if _is_file_or_symlink(change) and (include_ignored or not change.ignored)
        )
        while batch := list(islice(changes, _FILES_AT_ONCE)):
            self._read_ahead([full_path(change.resource, change.path) for change in batch], writers)
            for change in batch:
                found = self._authors_of(change, writers)
                named = [Author(decision_id=each.decision.decision_id, name=each.decision.name) for each in found]
                yield PathAuthors(path=full_path(change.resource, change.path), authors=named)

    def _read_ahead(self, paths: Sequence[bytes], writers: Mapping[bytes, Sequence[RunRecord]]) -> None:
        """Only a file with several writers has to be read."""
        sizes: dict[bytes, int] = {}
        for path in paths:
            if len(writers.get(path, ())) > 1:
                changes = [self._effect(record)[path] for record in writers[path]]
                entries = [entry for change in changes for entry in (change.old_entry, change.new_entry)]
                sizes |= {entry.content_id: entry.size for entry in entries if _is_readable(entry)}
        wanted = []
        room = _READ_AHEAD_BYTES
        for content_id in sorted(sizes, key=sizes.__getitem__)[:_READ_AHEAD_VERSIONS]:
            room -= sizes[content_id]
            if room >= 0:
                wanted.append(content_id)
        self._contents = self._clients.read_together(wanted)

    def _effect(self, record: RunRecord) -> dict[bytes, Change]:
        run = record.run
        if run.run_id not in self._effects:
            changes = self._clients.changes(run.before_checkpoint_id, run.after_checkpoint_id)
            self._effects[run.run_id] = {full_path(change.resource, change.path): change for change in changes}
        return self._effects[run.run_id]

    def _entry(self, record: RunRecord, resource: str, path: bytes, *, after: bool) -> Entry:
        """What a path held before a run, or after it."""
        run = record.run
        if change := self._effects.get(run.run_id, {}).get(full_path(resource, path)):
            return change.new_entry if after else change.old_entry
        return self._clients.entry(run.after_checkpoint_id if after else run.before_checkpoint_id, resource, path)

    def _text(self, entry: Entry) -> bytes:
        if not _is_readable(entry):
            return b""
        if entry.content_id in self._contents:
            return self._contents[entry.content_id]
        return b"".join(self._clients.read(entry))

    def _writers_by_path(self) -> dict[bytes, list[RunRecord]]:
        writers = defaultdict(list)
        for record in self._line:
            run = record.run
            if not record.effect_stands:
                continue
            paths = list(run.changed_paths)
            if run.changed_path_count > len(paths):
                paths = list(self._effect(record))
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
        # A rebase is no author, but it may have moved an author's lines here.
        if len(writers) == 1 and writers[0].decision.type != DECISION_TYPE_REBASE:
            old_path = None if change.old_entry.kind else self._old_path(writers[0], resource, change.path)
            if old_path is None or len(writers_of(old_path)) == 1:
                return candidates
        writes = self._writes(resource, change.path, writers_of)
        versions = self._versions(resource, writes, change.new_entry)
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
        return record.decision.type != DECISION_TYPE_REBASE and record.decision_id not in self._undone

    def _writes(self, resource: str, path: bytes, writers_of: Callable[[bytes], Sequence[RunRecord]]) -> list[Write]:
        """The runs that wrote a file under this name and its earlier ones, oldest first."""
        writes = []
        writers = list(writers_of(path))
        while writers:
            record = writers.pop()
            is_new = not self._entry(record, resource, path, after=False).kind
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
            found = self._clients.changes(run.before_checkpoint_id, run.after_checkpoint_id, find_renames=True)
            self._renames[run.run_id] = {
                full_path(each.resource, each.path): each.old_path for each in found if each.old_path
            }
        return self._renames.get(run.run_id, {}).get(full_path(resource, path))

    def _versions(self, resource: str, writes: Sequence[Write], at_head: Entry) -> list[Version]:
        """Whatever appears outside any run, or in a rebase, comes from the resource."""
        versions = []
        for record, old_path, new_path in writes:
            author = None if record.decision.type == DECISION_TYPE_REBASE else record
            versions.append(Version(self._entry(record, resource, old_path, after=False), None))
            versions.append(Version(self._entry(record, resource, new_path, after=True), author))
        return [*versions, Version(at_head, None)]

    def _trace(self, versions: Sequence[Version]) -> Authorship[RunRecord | None] | None:
        if not _is_readable(versions[-1].entry):
            return None
        file = Authorship[RunRecord | None]()
        content_id = b""
        before_undone: dict[str, Authorship[RunRecord | None]] = {}
        for entry, author in versions:
            if entry.content_id == content_id:
                continue
            if author and author.decision_id in self._ever_undone:
                before_undone[author.decision_id] = file.copy()
            file.rewrite(self._text(entry), author)
            content_id = entry.content_id
            if author and _is_undo(author) and author.decision.target_decision_id in before_undone:
                file.give_back(author, before_undone[author.decision.target_decision_id])
        return None if b"\0" in file.text else file


def wrote(clients: ServiceClients, record: RunRecord, resource: str, path: bytes) -> bool:
    """Whether a run's standing effect includes this path."""
    run = record.run
    if not record.effect_stands:
        return False
    if full_path(resource, path) in run.changed_paths:
        return True
    if run.changed_path_count <= len(run.changed_paths):  # It lists them all.
        return False
    before = clients.entry(run.before_checkpoint_id, resource, path)
    return before != clients.entry(run.after_checkpoint_id, resource, path)


def _is_file_or_symlink(change: Change) -> bool:
    return not {change.old_entry.kind, change.new_entry.kind}.isdisjoint((ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK))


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
