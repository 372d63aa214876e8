"""Sends the difference between two states to the sandbox service: to restore, to merge or to apply it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from takeback.checkpoint.v1 import checkpoint_pb2 as api
from takeback.sandbox.v1 import transfer_pb2
from takeback.sandbox.v1.transfer_pb2 import (
    TARGET_CHANGES_NEEDED,
    TARGET_CHANGES_ON_REQUEST,
    TARGET_CHANGES_SENT,
    TargetChanges,
)
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceStub
from takeback.type.v1.change_pb2 import ApplyPreview
from takeback_checkpoint import changes
from takeback_checkpoint.deadline import Deadline
from takeback_checkpoint.merging import ApplyShipment, for_merge
from takeback_checkpoint.preview import previewed_changes
from takeback_checkpoint.restoring import for_restore
from takeback_checkpoint.shipment import Shipment
from takeback_checkpoint.snapshots import Snapshots
from takeback_checkpoint.store.catalog import Catalog
from takeback_checkpoint.store.content import Content
from takeback_shared.db.idempotency import Requests
from takeback_shared.faults import fault_point
from takeback_shared.rpc.peers import Peers


class Transfers:
    def __init__(
        self, catalog: Catalog, content: Content, snapshots: Snapshots, requests: Requests, peers: Peers
    ) -> None:
        self._catalog = catalog
        self._content = content
        self._snapshots = snapshots
        self._requests = requests
        self._peers = peers

    def restore(self, request: api.RestoreCheckpointRequest, deadline: Deadline) -> api.RestoreCheckpointResponse:
        if done := self._requests.earlier(request, api.RestoreCheckpointResponse):
            return done
        target = self._catalog.get(request.checkpoint_id)
        saving = _saving(request)
        earlier = self._requests.earlier(saving, api.CreateWorkspaceSnapshotResponse)
        known: tuple[str, ...] = ()
        if earlier is not None:
            # This restore was cut short. Whatever the workspace holds now is saved too, unless it is either end.
            saving.request_id = ""
            known = earlier.checkpoint.tree_id, target.tree_id
        left = self._snapshots.record(saving, deadline, restoring=target, unless=known)
        saved = earlier or left.response
        assert saved is not None
        forest = left.capture.forest
        summary, _ = changes.summarize(changes.between(forest, saved.checkpoint.parts, target.parts), based=True)

        fault_point("checkpoint.restore.saved")
        header = transfer_pb2.RestoreHeader(workspace=request.workspace, tokens=left.capture.tokens)
        if target.workspace_id == request.workspace.workspace_id:
            header.capture_time_ns = target.capture_time_ns
        kept = header.kept_resources
        kept.extend(request.kept_resources)
        present, wanted = (
            [part for part in side if part.resource not in kept] for side in (left.capture.parts, target.parts)
        )
        shipment = for_restore(self._content, forest, present, wanted)
        stream = self._stream(transfer_pb2.RestoreRequest, header, shipment, deadline)
        restored = self._sandbox(request.workspace.replica).Restore(stream, timeout=deadline.remaining())
        fault_point("checkpoint.restore.written")

        # What was kept is not as the checkpoint has it, so the next capture must list all of it.
        tokens = {resource: token for resource, token in restored.tokens.items() if resource not in kept}

        def finish(connection: sa.Connection) -> api.RestoreCheckpointResponse:
            # If the position has moved, a later call has recorded the workspace, and its word stands.
            self._catalog.move(connection, left.position, target, tokens)
            return api.RestoreCheckpointResponse(
                checkpoint_id=target.checkpoint_id,
                saved_checkpoint_id=saved.checkpoint.checkpoint_id,
                changed_paths=summary.diff_paths,
                changed_path_count=summary.diff_path_count,
                warnings=restored.warnings,
            )

        response = self._requests.once(request, api.RestoreCheckpointResponse, finish)
        fault_point("checkpoint.restore.committed")
        return response

    def merge(self, request: api.MergeCheckpointsRequest, deadline: Deadline) -> api.MergeCheckpointsResponse:
        if done := self._requests.earlier(request, api.MergeCheckpointsResponse):
            return done
        old, new = self._catalog.get(request.from_checkpoint_id), self._catalog.get(request.to_checkpoint_id)
        header = transfer_pb2.MergeHeader(
            request_id=request.request_id,
            workspace=request.workspace,
            dry_run=request.dry_run,
            mark_conflicts=request.mark_conflicts,
        )
        present = self._snapshots.look(request.workspace, deadline)
        shipment = for_merge(self._content, old.parts, new.parts, present, include_hidden=request.include_hidden)
        stream = self._stream(transfer_pb2.MergeRequest, header, shipment, deadline)
        merged = self._sandbox(request.workspace.replica).Merge(stream, timeout=deadline.remaining())
        fault_point("checkpoint.merge.written")
        response = api.MergeCheckpointsResponse(
            conflicts=merged.conflicts,
            conflict_count=merged.conflict_count,
            changed_paths=merged.changed_paths,
            changed_path_count=merged.changed_path_count,
            kept_ignored_paths=merged.kept_ignored_paths,
        )
        return self._requests.once(request, api.MergeCheckpointsResponse, lambda _connection: response)

    def apply(self, request: api.ApplyCheckpointRequest, deadline: Deadline) -> api.ApplyCheckpointResponse:
        """Keeps no record: the sandbox service's journal is what makes a repeat return the first receipt."""
        old, new = self._catalog.get(request.base_checkpoint_id), self._catalog.get(request.checkpoint_id)
        header = transfer_pb2.ApplyHeader(
            request_id=request.request_id,
            workspace=request.workspace,
            checkpoint_id=new.checkpoint_id,
            options=request.options,
        )
        previewed = previewed_changes(
            self._content, old.parts, new.parts, ApplyPreview(), include_ignored=request.options.include_ignored
        )
        changed = ApplyShipment(self._content, old.parts, new.parts, previewed)

        def send(shipment: Shipment, target_changes: TargetChanges.ValueType) -> transfer_pb2.ApplyResponse:
            header.target_changes = target_changes
            stream = self._stream(transfer_pb2.ApplyRequest, header, shipment, deadline)
            return self._sandbox(request.workspace.replica).Apply(stream, timeout=deadline.remaining())

        first_round = TARGET_CHANGES_NEEDED if changed.writes_outputs else TARGET_CHANGES_ON_REQUEST
        applied = send(changed.shipment(None), first_round)
        if applied.needs_target_changes:
            real = self._snapshots.look(request.workspace, deadline, real=applied.needs_target_changes)
            applied = send(changed.shipment(real), TARGET_CHANGES_SENT)
        fault_point("checkpoint.apply.written")
        return api.ApplyCheckpointResponse(
            receipt=applied.receipt if applied.HasField("receipt") else None,
            conflicts=applied.conflicts,
            moved_resources=applied.moved_resources,
            warnings=applied.warnings,
        )

    def _sandbox(self, replica: str) -> TransferServiceStub:
        return self._peers.sandbox(replica, TransferServiceStub)

    def _stream(self, kind: type[Any], header: object, shipment: Shipment, deadline: Deadline) -> Iterator[Any]:
        yield kind(header=header)
        for batch in shipment.batches(self._content, deadline):
            yield kind(batch=batch)


def _saving(request: api.RestoreCheckpointRequest) -> api.CreateWorkspaceSnapshotRequest:
    """The request for the state that a restore leaves. Its id follows from the restore's, so a repeat finds it."""
    return api.CreateWorkspaceSnapshotRequest(
        request_id=request.request_id and "saved-" + hashlib.sha256(request.request_id.encode()).hexdigest(),
        workspace=request.workspace,
        plan_id=request.plan_id,
        decision_id=request.decision_id,
        type=api.CHECKPOINT_TYPE_BEFORE_ROLLBACK,
    )
