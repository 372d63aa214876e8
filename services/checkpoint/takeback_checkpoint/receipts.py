"""Stores exactly what an Apply wrote, as two checkpoints that differ in just that: before and after."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby

from takeback.checkpoint.v1 import checkpoint_pb2 as api
from takeback.sandbox.v1.transfer_pb2 import ReadAdjustmentsRequest, ReadAdjustmentsResponse
from takeback.sandbox.v1.transfer_pb2_grpc import OutcomeServiceStub
from takeback.type.v1 import change_pb2
from takeback_checkpoint.changes import tree_of
from takeback_checkpoint.deadline import Deadline
from takeback_checkpoint.ignored import marked_changes
from takeback_checkpoint.retention.pins import Pins
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.catalog import Catalog
from takeback_checkpoint.store.content import Content, File
from takeback_checkpoint.store.upload import Upload
from takeback_checkpoint.tree import entries, nodes
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, Entry
from takeback_checkpoint.tree.forest import Edits, Forest
from takeback_shared import clock
from takeback_shared.db.database import Database
from takeback_shared.faults import fault_point
from takeback_shared.renames import ancestors
from takeback_shared.rpc.peers import Peers

# Stands for a folder that was not written and holds something that was. It is on both sides, and so in no diff.
_UNWRITTEN_FOLDER = entries.folder(0o755, b"")
# For each resource, each written path with what it held before and after.
Writes = dict[str, dict[bytes, tuple[Entry, Entry]]]


class Receipts:
    def __init__(self, database: Database, catalog: Catalog, content: Content, pins: Pins, peers: Peers) -> None:
        self._database = database
        self._catalog = catalog
        self._content = content
        self._pins = pins
        self._peers = peers

    def record(self, request: api.RecordApplyRequest, deadline: Deadline) -> None:
        while True:
            try:
                return self._record(request, deadline)
            except lock.OvertakenError:
                deadline.check()

    def _record(self, request: api.RecordApplyRequest, deadline: Deadline) -> None:
        receipt = request.receipt
        if self._exists(receipt.after_checkpoint_id):
            return
        with self._database.read() as connection:
            sweeps = lock.sweeps(connection)
        base, reviewed = self._catalog.get(request.base_checkpoint_id), self._catalog.get(receipt.checkpoint_id)
        writes: Writes = defaultdict(dict)
        for change in marked_changes(self._content, base.parts, reviewed.parts):
            if receipt.choices.include_ignored or not change.ignored:
                writes[change.resource][change.path] = change.old, change.new

        forest = self._content.forest()
        sandbox = self._peers.sandbox("", OutcomeServiceStub)
        stream = sandbox.ReadAdjustments(
            ReadAdjustmentsRequest(apply_id=receipt.apply_id), timeout=deadline.remaining()
        )
        with closing(Upload(self._content.objects, sweeps)) as upload:
            _take_adjustments(iter(stream), writes, upload)
            before = _checkpoint(receipt.before_checkpoint_id, forest, base, writes, side=0)
            after = _checkpoint(receipt.after_checkpoint_id, forest, base, writes, side=1)
            upload.finish({node_id: data for node_id, (_, data) in forest.made.items()})
        with self._database.write() as connection:
            lock.exclude(connection)  # A repeat of this call may be running too.
            lock.share_unswept(connection, sweeps)
            if self._catalog.has(connection, after.checkpoint_id):
                return
            upload.commit(connection)
            self._catalog.insert(connection, before)
            self._catalog.insert(connection, after)
            self._pins.pin(connection, request.plan_id, [before.checkpoint_id, after.checkpoint_id])
            fault_point("checkpoint.receipt.commit")

    def _exists(self, checkpoint_id: str) -> bool:
        with self._database.read() as connection:
            return self._catalog.has(connection, checkpoint_id)


def _take_adjustments(messages: Iterator[ReadAdjustmentsResponse], writes: Writes, upload: Upload) -> None:
    files: dict[bytes, File] = {}

    def pieces() -> Iterator[change_pb2.ContentPiece]:
        for message in messages:
            for change in message.changes:
                old, new = _entry(change.old_entry), _entry(change.new_entry)
                writes[change.resource][change.path] = old, new
                for entry in (old, new):
                    if entry[0] == FILE:
                        file = File.of(entry, change.resource.encode() + b"/" + change.path)
                        files[file.content_id] = file
            yield from message.pieces

    for content_id, its_pieces in groupby(pieces(), key=lambda piece: piece.content_id):
        if upload.lacking([content_id]):
            upload.add_file(files[content_id], (piece.data for piece in its_pieces))


def _entry(message: change_pb2.Entry) -> Entry:
    return entries.from_message(message) if message.kind else ABSENT


def _checkpoint(checkpoint_id: str, forest: Forest, base: api.Checkpoint, writes: Writes, side: int) -> api.Checkpoint:
    parts = [
        api.CheckpointPart(
            resource=part.resource,
            layout=part.layout,
            tree_id=_tree(forest, tree_of(part), writes[part.resource], side).hex(),
            hidden_paths=part.hidden_paths,
            ignore_rules_id=part.ignore_rules_id,
        )
        for part in base.parts
    ]
    return api.Checkpoint(
        checkpoint_id=checkpoint_id,
        type=api.CHECKPOINT_TYPE_MANUAL,
        workspace_id=base.workspace_id,
        tree_id=nodes.state_id((part.resource, part.layout, tree_of(part)) for part in parts).hex(),
        parts=parts,
        create_time=clock.timestamp(clock.now()),
        note="One side of what an Apply wrote.",
    )


def _tree(forest: Forest, base: bytes, writes: dict[bytes, tuple[Entry, Entry]], side: int) -> bytes:
    """Both sides keep the rest of the base, or a revert would take each of those files for a possible rename."""
    written = {path: pair for path, pair in writes.items() if pair != (ABSENT, ABSENT)}
    above = {folder for path in written for folder in ancestors(path)} - written.keys()
    removals, additions = Edits(), Edits()
    for path, (old, new) in writes.items():
        if path not in above and not old[0] == new[0] == FOLDER:
            removals.put(path, ABSENT)
    for folder in above:
        additions.put(folder, _UNWRITTEN_FOLDER)
    for path, pair in written.items():
        additions.put(path, pair[side])
    return forest.build(forest.build(base, removals), additions)
