"""RecordApply: stores exactly what an Apply wrote, as two checkpoints that differ in just that: before and after."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import NamedTuple

from takeback.checkpoint.v1 import checkpoint_pb2 as api
from takeback.sandbox.v1.transfer_pb2 import ReadAdjustmentsRequest, ReadAdjustmentsResponse
from takeback.sandbox.v1.transfer_pb2_grpc import OutcomeServiceStub
from takeback.type.v1 import change_pb2
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.changes.ignored import marked_changes
from takeback_checkpoint.errors import OvertakenError
from takeback_checkpoint.retention.pins import Pins
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.store.content import ContentReader, StoredFile
from takeback_checkpoint.store.upload import Upload
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, Entry, kind_of
from takeback_checkpoint.tree.parts import state_id_of, tree_of
from takeback_checkpoint.tree.tree_store import TreeEdits, TreeStore
from takeback_shared import clock
from takeback_shared.db.database import Database
from takeback_shared.faults import fault_point
from takeback_shared.paths import ancestors, full_path, parent_of
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.rpc.peers import Peers

# Stands for a folder that was not written and holds something that was. It is on both sides, and so in no diff.
_UNWRITTEN_FOLDER = entries.folder(0o755, b"")


class _WrittenPath(NamedTuple):
    before: Entry
    after: Entry


# By resource, and then by path.
_WrittenPaths = dict[str, dict[bytes, _WrittenPath]]
_NEVER_THERE = _WrittenPath(ABSENT, ABSENT)


class _TreeIds(NamedTuple):
    before: bytes
    after: bytes


class ApplyRecorder:
    def __init__(
        self, database: Database, checkpoints: CheckpointTable, content: ContentReader, pins: Pins, peers: Peers
    ) -> None:
        self._database = database
        self._checkpoints = checkpoints
        self._content = content
        self._pins = pins
        self._peers = peers

    def record(self, request: api.RecordApplyRequest, caller: Caller) -> None:
        while True:
            try:
                self._try_to_record(request)
                return
            except OvertakenError:
                caller.raise_if_gone()

    def _try_to_record(self, request: api.RecordApplyRequest) -> None:
        receipt = request.receipt
        with self._database.read() as connection:
            if self._checkpoints.has(connection, receipt.after_checkpoint_id):
                return
            sweeps = lock.sweeps(connection)
        base = self._checkpoints.get(request.base_checkpoint_id)
        reviewed = self._checkpoints.get(receipt.checkpoint_id)
        written: _WrittenPaths = defaultdict(dict)
        for change in marked_changes(self._content, base.parts, reviewed.parts):
            if receipt.choices.include_ignored or not change.ignored:
                written[change.resource][change.path] = _WrittenPath(change.old, change.new)

        trees = self._content.trees()
        sandbox = self._peers.sandbox("", OutcomeServiceStub)
        adjustments = sandbox.ReadAdjustments(ReadAdjustmentsRequest(apply_id=receipt.apply_id), timeout=LONG_TIMEOUT)
        with closing(Upload(self._content.objects, sweeps)) as upload:
            _add_adjustments(iter(adjustments), written, upload)
            tree_ids = [_both_trees(trees, tree_of(part), written[part.resource]) for part in base.parts]
            before = _checkpoint(receipt.before_checkpoint_id, base, (each.before for each in tree_ids))
            after = _checkpoint(receipt.after_checkpoint_id, base, (each.after for each in tree_ids))
            upload.finish(trees.new_node_bytes)
        with self._database.write() as connection:
            lock.exclude(connection)  # A repeat of this call may be running too.
            lock.share_unless_swept(connection, sweeps)
            if self._checkpoints.has(connection, after.checkpoint_id):
                return
            upload.commit(connection)
            self._checkpoints.insert(connection, before)
            self._checkpoints.insert(connection, after)
            self._pins.pin(connection, request.plan_id, [before.checkpoint_id, after.checkpoint_id])
            fault_point("checkpoint.receipt.commit")


def _add_adjustments(messages: Iterator[ReadAdjustmentsResponse], written: _WrittenPaths, upload: Upload) -> None:
    """Adjustments are where the Apply wrote something else than it was sent, as when it merged with someone's edits."""
    places: dict[bytes, tuple[str, bytes, Entry]] = {}

    def note(change: change_pb2.Change) -> None:
        before = _entry(change.old_entry)
        after = _entry(change.new_entry)
        written[change.resource][change.path] = _WrittenPath(before, after)
        for entry in (before, after):
            if kind_of(entry) == FILE:
                places[entries.object_id(entry)] = (change.resource, change.path, entry)

    def pieces() -> Iterator[change_pb2.ContentPiece]:
        for message in messages:
            for change in message.changes:
                note(change)
            yield from message.pieces

    for content_id, its_pieces in groupby(pieces(), key=lambda piece: piece.content_id):
        if upload.lacking([content_id]):
            resource, path, entry = places[content_id]
            upload.add_file(StoredFile.of(entry, full_path(resource, path)), (piece.data for piece in its_pieces))


def _entry(message: change_pb2.Entry) -> Entry:
    return entries.from_message(message) if message.kind else ABSENT


def _checkpoint(checkpoint_id: str, base: api.Checkpoint, tree_ids: Iterable[bytes]) -> api.Checkpoint:
    parts = [
        api.CheckpointPart(
            resource=part.resource,
            layout=part.layout,
            tree_id=tree_id.hex(),
            hidden_paths=part.hidden_paths,
            ignore_rules_id=part.ignore_rules_id,
        )
        for part, tree_id in zip(base.parts, tree_ids, strict=True)
    ]
    return api.Checkpoint(
        checkpoint_id=checkpoint_id,
        type=api.CHECKPOINT_TYPE_MANUAL,
        workspace_id=base.workspace_id,
        tree_id=state_id_of(parts),
        parts=parts,
        create_time=clock.timestamp(clock.now()),
        note="One side of what an Apply wrote.",
    )


def _both_trees(trees: TreeStore, base: bytes, written: dict[bytes, _WrittenPath]) -> _TreeIds:
    """Both sides keep the rest of the base, or a revert would take each of those files for a possible rename."""
    on_a_side = {path: sides for path, sides in written.items() if sides != _NEVER_THERE}
    parents = {parent_of(path) for path in on_a_side} - {b""}
    unwritten_folders = {folder for parent in parents for folder in (parent, *ancestors(parent))} - on_a_side.keys()
    removals = TreeEdits()
    for path, sides in written.items():
        stays_a_folder = kind_of(sides.before) == FOLDER and kind_of(sides.after) == FOLDER
        if path not in unwritten_folders and not stays_a_folder:
            removals.put(path, ABSENT)
    rest = trees.build(base, removals)
    before = TreeEdits()
    after = TreeEdits()
    for folder in unwritten_folders:
        before.put(folder, _UNWRITTEN_FOLDER)
        after.put(folder, _UNWRITTEN_FOLDER)
    for path, sides in on_a_side.items():
        before.put(path, sides.before)
        after.put(path, sides.after)
    return _TreeIds(trees.build(rest, before), trees.build(rest, after))
