"""KeepEffects: stores the checkpoints of several kept steps at once, by merging their effects on trees.

The caller then restores the last of them, which is the only write to the workspace.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

import sqlalchemy as sa

from takeback.checkpoint.v1 import checkpoint_pb2 as api
from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback.sandbox.v1.transfer_pb2 import ReserveTimesRequest
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceStub
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.changes import compare
from takeback_checkpoint.changes.compare import PathChange
from takeback_checkpoint.changes.effects import part_pairs, states_around
from takeback_checkpoint.errors import OvertakenError
from takeback_checkpoint.merging.plain_merge import PlainMerge, plain_merge
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.store.content import ContentReader
from takeback_checkpoint.store.upload import Upload
from takeback_checkpoint.tree.parts import by_resource, pair_up, state_id_of, times_of
from takeback_checkpoint.tree.prefetch import prefetch_differences
from takeback_checkpoint.tree.times import time_entry
from takeback_checkpoint.tree.tree_store import TreeEdits, TreeStore
from takeback_shared import clock
from takeback_shared.db.database import Database
from takeback_shared.db.idempotency import RequestLog
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id
from takeback_shared.rpc import paging
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.rpc.peers import Peers


class _MergedEffect(NamedTuple):
    effect: api.EffectToKeep
    merges: dict[str, PlainMerge]
    """For each resource that it changes."""


class EffectKeeper:
    def __init__(
        self,
        database: Database,
        checkpoints: CheckpointTable,
        content: ContentReader,
        requests: RequestLog,
        peers: Peers,
    ) -> None:
        self._database = database
        self._checkpoints = checkpoints
        self._content = content
        self._requests = requests
        self._peers = peers

    def keep(self, request: api.KeepEffectsRequest, caller: Caller) -> api.KeepEffectsResponse:
        if done := self._requests.earlier(request, api.KeepEffectsResponse):
            return done
        while True:
            try:
                return self._try_to_keep(request, caller)
            except OvertakenError:
                caller.raise_if_gone()

    def _try_to_keep(self, request: api.KeepEffectsRequest, caller: Caller) -> api.KeepEffectsResponse:
        with self._database.read() as connection:
            sweeps = lock.sweeps(connection)
        start = self._checkpoints.get(request.checkpoint_id)
        trees = self._content.trees()
        merged = list(self._merge_while_plain(trees, start, request.effects))
        if not merged:
            return api.KeepEffectsResponse()
        sandbox = self._peers.sandbox(request.workspace.replica, TransferServiceStub)
        reserved = sandbox.ReserveTimes(_times_request(request, merged), timeout=LONG_TIMEOUT)
        chain = _CheckpointChain(request, trees, start, reserved.capture_time_ns)
        new_times = iter(reserved.modify_times_ns)
        response = api.KeepEffectsResponse(kept=[chain.add(each, new_times) for each in merged])
        with closing(Upload(self._content.objects, sweeps)) as upload:
            upload.finish(trees.new_node_bytes)

        def write(connection: sa.Connection) -> api.KeepEffectsResponse:
            lock.share_unless_swept(connection, sweeps)
            upload.commit(connection)
            for checkpoint in chain.checkpoints:
                self._checkpoints.insert(connection, checkpoint)
            caller.raise_if_gone()
            fault_point("checkpoint.keep.commit")
            return response

        first_response = self._requests.once(request, api.KeepEffectsResponse, write)
        for node_id, node in trees.new_nodes.items():
            self._content.cache_node(node_id, node)
        return first_response

    def _merge_while_plain(
        self, trees: TreeStore, start: Checkpoint, effects: Sequence[api.EffectToKeep]
    ) -> Iterator[_MergedEffect]:
        state = Checkpoint(parts=start.parts)
        parts = by_resource(state.parts)
        earlier = states_around(self._checkpoints, effects)
        # ListEffects has just read the other trees.
        prefetch_differences(trees, ((times_of(old), times_of(new)) for old, new in part_pairs(earlier)))
        for effect, (old, new) in zip(effects, earlier, strict=True):
            merges = self._merge(trees, parts, old, new)
            if merges is None:
                return
            for resource, merge in merges.items():
                parts[resource].tree_id = merge.tree_id
            yield _MergedEffect(effect, merges)

    def _merge(
        self, trees: TreeStore, parts: Mapping[str, api.CheckpointPart], old: Checkpoint, new: Checkpoint
    ) -> dict[str, PlainMerge] | None:
        merges: dict[str, PlainMerge] = {}
        for resource, pair in pair_up(old.parts, new.parts).items():
            if pair.old.tree_id == pair.new.tree_id:
                continue
            merge = plain_merge(self._content, trees, pair, parts.get(resource, api.CheckpointPart()))
            if merge is None:
                return None
            merges[resource] = merge
        return merges


def _times_request(request: api.KeepEffectsRequest, merged: Sequence[_MergedEffect]) -> ReserveTimesRequest:
    """Each merge's files come after those of the one before, and among themselves in their recorded order."""
    times_request = ReserveTimesRequest(workspace=request.workspace)
    for each in merged:
        for resource, merge in each.merges.items():
            recorded = sorted(set(merge.recorded_times.values()))
            places = {time: place for place, time in enumerate(recorded, len(times_request.files))}
            for path, time in merge.recorded_times.items():
                times_request.files.add(resource=resource, path=path, modify_time_ns=places[time])
    return times_request


class _CheckpointChain:
    """Makes checkpoints, each the child of the one before."""

    def __init__(self, request: api.KeepEffectsRequest, trees: TreeStore, start: Checkpoint, time_ns: int) -> None:
        self._trees = trees
        self._state = Checkpoint(
            parent_id=start.checkpoint_id,
            plan_id=request.plan_id,
            workspace_id=request.workspace.workspace_id,
            tree_id=start.tree_id,
            parts=start.parts,
            conversation=start.conversation if start.HasField("conversation") else None,
            create_time=clock.timestamp(clock.now()),
            capture_time_ns=time_ns,
        )
        self.checkpoints: list[Checkpoint] = []

    def add(self, merged: _MergedEffect, new_times: Iterator[int]) -> api.KeptEffect:
        """Takes the times of its files from `new_times`, in the order in which they were asked for."""
        decision_id = merged.effect.decision_id
        before = self._checkpoint(api.CHECKPOINT_TYPE_BEFORE_DECISION, decision_id, [])
        if not merged.effect.to_checkpoint_id:
            return api.KeptEffect(before=before)
        parts = by_resource(self._state.parts)
        shown: list[PathChange] = []
        for resource, merge in merged.merges.items():
            part = parts[resource]
            self._move_on(part, merge, {path: next(new_times) for path in merge.recorded_times})
            shown += (change for change in merge.changes if change.path.partition(b"/")[0] not in part.hidden_paths)
        self._state.tree_id = state_id_of(self._state.parts)
        after = self._checkpoint(api.CHECKPOINT_TYPE_AFTER_DECISION, decision_id, shown)
        page, token = compare.page(shown, paging.DEFAULT_PAGE_SIZE)
        described = api.CreateWorkspaceSnapshotResponse(checkpoint=after, changes=page, next_page_token=token)
        return api.KeptEffect(before=before, after=described)

    def _move_on(self, part: api.CheckpointPart, merge: PlainMerge, times: Mapping[bytes, int]) -> None:
        edits = TreeEdits()
        for change in merge.changes:
            edits.put(change.path, time_entry(change.new, times.get(change.path, 0)))
        part.tree_id = merge.tree_id
        part.times_id = self._trees.build(times_of(part), edits)

    def _checkpoint(
        self, kind: api.CheckpointType.ValueType, decision_id: str, changes: list[PathChange]
    ) -> Checkpoint:
        summary, _ = compare.summarize(changes, based=True)
        metadata = api.CheckpointMetadata(extra=summary)
        checkpoint = Checkpoint(checkpoint_id=new_id(), decision_id=decision_id, type=kind, metadata=metadata)
        checkpoint.MergeFrom(self._state)
        self.checkpoints.append(checkpoint)
        self._state.parent_id = checkpoint.checkpoint_id
        return checkpoint
