"""DeriveCheckpoint: stores the state that lies between two checkpoints, with only the selected changes made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing
from functools import partial

import sqlalchemy as sa
from blake3 import blake3

from takeback.checkpoint.v1 import checkpoint_pb2 as api
from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint, CheckpointPart
from takeback.type.v1.change_pb2 import LAYOUT_STATEMENTS, ApplyPreview
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.changes.compare import PathChange
from takeback_checkpoint.changes.ignore_rules import decode_rules, encode_rules, rules_file
from takeback_checkpoint.changes.preview import previewed_changes
from takeback_checkpoint.errors import OvertakenError
from takeback_checkpoint.retention.pins import Pins
from takeback_checkpoint.selection import SelectedChanges
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.store.content import ContentReader, StoredFile
from takeback_checkpoint.store.upload import Upload
from takeback_checkpoint.tree.entries import Entry, without_subtree
from takeback_checkpoint.tree.parts import PartPair, Parts, pair_up, state_id_of, times_of, tree_of
from takeback_checkpoint.tree.times import FileTimes, time_entry
from takeback_checkpoint.tree.tree_store import TreeEdits, TreeStore
from takeback_shared import clock
from takeback_shared.contracts.file_times import LONG_AGO
from takeback_shared.db.database import Database
from takeback_shared.db.idempotency import RequestLog
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id


class CheckpointDeriver:
    def __init__(
        self, database: Database, checkpoints: CheckpointTable, content: ContentReader, pins: Pins, requests: RequestLog
    ) -> None:
        self._database = database
        self._checkpoints = checkpoints
        self._content = content
        self._pins = pins
        self._requests = requests

    def derive(self, request: api.DeriveCheckpointRequest, caller: Caller) -> api.DeriveCheckpointResponse:
        while True:
            try:
                return self._try_to_derive(request)
            except OvertakenError:
                caller.raise_if_gone()

    def _try_to_derive(self, request: api.DeriveCheckpointRequest) -> api.DeriveCheckpointResponse:
        with self._database.read() as connection:
            sweeps = lock.sweeps(connection)
        old = self._checkpoints.get(request.from_checkpoint_id)
        new = self._checkpoints.get(request.to_checkpoint_id)
        previewed = previewed_changes(
            self._content, old.parts, new.parts, ApplyPreview(), include_ignored=request.include_ignored
        )
        trees = self._content.trees()
        with closing(Upload(self._content.objects, sweeps)) as upload:
            selected = SelectedChanges(self._content, previewed, partial(_store, upload))
            after = selected.entries_after(request.selection)
            if _is_whole(after, selected.written):
                return api.DeriveCheckpointResponse()
            by_part: dict[str, list[PathChange]] = defaultdict(list)
            for change in selected.written.values():
                by_part[change.resource].append(change)
            parts = []
            emptied = {}
            for resource, pair in pair_up(old.parts, new.parts).items():
                if _commits_statements(by_part[resource], after):
                    parts.append(pair.new)
                    emptied[resource] = _without_statements(trees, pair.new, by_part[resource])
                    continue
                part = _part_between(trees, pair, by_part[resource], after)
                part.ignore_rules_id = self._rules_that_hide_nothing(upload, pair, by_part[resource])
                parts.append(part)
            upload.finish(trees.new_node_bytes)
        response = _response(old, new, parts, emptied)

        def write(connection: sa.Connection) -> api.DeriveCheckpointResponse:
            lock.share_unless_swept(connection, sweeps)
            upload.commit(connection)
            made = [each for each in (response.checkpoint, response.next_base, response.rest) if each.checkpoint_id]
            for checkpoint in made:
                self._checkpoints.insert(connection, checkpoint)
            self._pins.pin(connection, request.plan_id, [each.checkpoint_id for each in made])
            fault_point("checkpoint.derive.commit")
            return response

        return self._requests.once(request, api.DeriveCheckpointResponse, write)

    def _rules_that_hide_nothing(self, upload: Upload, pair: PartPair, written: Collection[PathChange]) -> bytes:
        """What a whole Apply would write counts as tracked, whichever part changes what git ignores."""
        old = pair.old
        edits_rules = any(change.path.rpartition(b"/")[2] == b".gitignore" for change in written)
        has_same_rules = not edits_rules and old.ignore_rules_id == pair.new.ignore_rules_id
        if not old.ignore_rules_id or has_same_rules:
            return old.ignore_rules_id
        rules = decode_rules(self._content.read(rules_file(old)))
        not_ignored = [change.path for change in written if not change.ignored]
        return _store(upload, encode_rules(rules.excludes, rules.tracked_paths + not_ignored))


def _store(upload: Upload, data: bytes) -> bytes:
    content_id = blake3(data).digest()
    if upload.lacking([content_id]):
        upload.add_file(StoredFile(content_id, len(data), b""), [data])
    return content_id


def _is_whole(after: Mapping[bytes, Entry], written: Mapping[bytes, PathChange]) -> bool:
    return all(
        without_subtree(after.get(path, change.old)) == without_subtree(change.new) for path, change in written.items()
    )


def _part_between(
    trees: TreeStore, pair: PartPair, changes: Iterable[PathChange], after: Mapping[bytes, Entry]
) -> CheckpointPart:
    """A file that is written has its time from the new side, so the order of sources and outputs holds."""
    new_times = FileTimes(trees, pair.new)
    files = TreeEdits()
    times = TreeEdits()
    for change in changes:
        if change.full_path in after:
            entry = after[change.full_path]
            files.put(change.path, entry)
            times.put(change.path, time_entry(entry, new_times.of(change.path) or LONG_AGO))
    part = CheckpointPart()
    part.CopyFrom(pair.old)
    part.tree_id = trees.build(tree_of(pair.old), files).hex()
    if pair.old.times_id:
        part.times_id = trees.build(times_of(pair.old), times)
    return part


def _commits_statements(changes: Iterable[PathChange], after: Mapping[bytes, Entry]) -> bool:
    """A journal is chosen whole or not at all."""
    return any(change.layout == LAYOUT_STATEMENTS and change.full_path in after for change in changes)


def _without_statements(trees: TreeStore, database: CheckpointPart, statements: Iterable[PathChange]) -> CheckpointPart:
    """A rehearsal's copy stays as it is, since the real database now has what was done on it."""
    edits = TreeEdits()
    for change in statements:
        edits.put(change.path, change.old)
    part = CheckpointPart()
    part.CopyFrom(database)
    part.tree_id = trees.build(tree_of(database), edits).hex()
    return part


def _response(
    old: Checkpoint, new: Checkpoint, parts: Parts, emptied: Mapping[str, CheckpointPart]
) -> api.DeriveCheckpointResponse:
    response = api.DeriveCheckpointResponse(checkpoint=_checkpoint(old, parts, "The chosen part of a change."))
    if emptied:
        note = "Without the statements that a partial Apply commits."
        response.next_base.CopyFrom(_checkpoint(old, [emptied.get(each.resource, each) for each in parts], note))
        response.rest.CopyFrom(_checkpoint(new, [emptied.get(each.resource, each) for each in new.parts], note))
    return response


def _checkpoint(source: Checkpoint, parts: Parts, note: str) -> Checkpoint:
    return Checkpoint(
        checkpoint_id=new_id(),
        type=api.CHECKPOINT_TYPE_MANUAL,
        workspace_id=source.workspace_id,
        tree_id=state_id_of(parts),
        parts=parts,
        create_time=clock.timestamp(clock.now()),
        note=note,
        capture_time_ns=source.capture_time_ns,
    )
