"""RestoreCheckpoint: saves what a workspace holds, and then makes it hold a checkpoint, file times included."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import sqlalchemy as sa

from takeback.checkpoint.v1 import checkpoint_pb2 as api
from takeback.sandbox.v1.transfer_pb2 import RestoreHeader, RestoreRequest, RestoreResponse
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceStub
from takeback.type.v1.change_pb2 import LAYOUT_FILES
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.changes.compare import PathChange, changes_between, summarize
from takeback_checkpoint.changes.ignored import IgnoreClassifier
from takeback_checkpoint.sandbox.capture import WorkspaceCapture
from takeback_checkpoint.sandbox.change_stream import ChangeStream, PathTime
from takeback_checkpoint.snapshots import SnapshotOutcome, Snapshotter
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.store.content import ContentReader
from takeback_checkpoint.store.workspace_heads import WorkspaceHeadTable
from takeback_checkpoint.tree.entries import FILE, kind_of
from takeback_checkpoint.tree.parts import Parts, pair_up
from takeback_checkpoint.tree.times import FileTimes
from takeback_checkpoint.tree.tree_store import TreeStore
from takeback_shared.contracts.file_times import LONG_AGO
from takeback_shared.db.idempotency import RequestLog
from takeback_shared.faults import fault_point
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.rpc.peers import Peers


class CheckpointRestorer:
    def __init__(
        self,
        checkpoints: CheckpointTable,
        heads: WorkspaceHeadTable,
        content: ContentReader,
        snapshotter: Snapshotter,
        requests: RequestLog,
        peers: Peers,
    ) -> None:
        self._checkpoints = checkpoints
        self._heads = heads
        self._content = content
        self._snapshotter = snapshotter
        self._requests = requests
        self._peers = peers

    def restore(self, request: api.RestoreCheckpointRequest, caller: Caller) -> api.RestoreCheckpointResponse:
        if done := self._requests.earlier(request, api.RestoreCheckpointResponse):
            return done
        target = self._checkpoints.get(request.checkpoint_id)
        saved, present = self._save_present_state(request, target, caller)
        summary, _ = summarize(changes_between(present.capture.trees, saved.parts, target.parts), based=True)
        fault_point("checkpoint.restore.saved")

        restored = self._write(request, present.capture, target, caller)
        fault_point("checkpoint.restore.written")

        # A resource that was kept is not as the checkpoint has it, so the next capture must list all of it.
        tokens = {name: token for name, token in restored.tokens.items() if name not in request.kept_resources}

        def finish(connection: sa.Connection) -> api.RestoreCheckpointResponse:
            # This does nothing if the head has moved: a later call has then recorded a newer state.
            self._heads.move(connection, present.head, target, tokens)
            return api.RestoreCheckpointResponse(
                checkpoint_id=target.checkpoint_id,
                saved_checkpoint_id=saved.checkpoint_id,
                changed_paths=summary.diff_paths,
                changed_path_count=summary.diff_path_count,
                warnings=restored.warnings,
            )

        response = self._requests.once(request, api.RestoreCheckpointResponse, finish)
        fault_point("checkpoint.restore.committed")
        return response

    def _save_present_state(
        self, request: api.RestoreCheckpointRequest, target: api.Checkpoint, caller: Caller
    ) -> tuple[api.Checkpoint, SnapshotOutcome]:
        """Returns the checkpoint that undoes this restore, and what the workspace holds now."""
        save_request = _save_request(request)
        earlier = self._requests.earlier(save_request, api.CreateWorkspaceSnapshotResponse)
        if earlier is None:
            present = self._snapshotter.record(save_request, caller, restoring=target)
            assert present.response is not None
            return present.response.checkpoint, present
        # This restore was cut short before. What the workspace holds now is saved too, unless a checkpoint has it.
        save_request.request_id = ""
        saved_tree_ids = [earlier.checkpoint.tree_id, target.tree_id]
        present = self._snapshotter.record(save_request, caller, restoring=target, saved_tree_ids=saved_tree_ids)
        return earlier.checkpoint, present

    def _write(
        self, request: api.RestoreCheckpointRequest, present: WorkspaceCapture, target: api.Checkpoint, caller: Caller
    ) -> RestoreResponse:
        kept = request.kept_resources
        header = RestoreHeader(workspace=request.workspace, tokens=present.tokens, kept_resources=kept)
        if target.workspace_id == request.workspace.workspace_id:
            header.capture_time_ns = target.capture_time_ns
        present_parts = [part for part in present.parts if part.resource not in kept]
        target_parts = [part for part in target.parts if part.resource not in kept]
        if request.with_conversation and present.conversation is not None:
            header.with_conversation = True
            present_parts.append(present.conversation)
            if target.HasField("conversation"):
                target_parts.append(target.conversation)
        stream = _change_stream(self._content, present.trees, present_parts, target_parts)
        sandbox = self._peers.sandbox(request.workspace.replica, TransferServiceStub)
        return sandbox.Restore(stream.requests(RestoreRequest, header, self._content, caller), timeout=LONG_TIMEOUT)


def _save_request(request: api.RestoreCheckpointRequest) -> api.CreateWorkspaceSnapshotRequest:
    """The request for the state that a restore leaves. Its id follows from the restore's, so a repeat finds it."""
    request_id = ""
    if request.request_id:
        request_id = "saved-" + hashlib.sha256(request.request_id.encode()).hexdigest()
    return api.CreateWorkspaceSnapshotRequest(
        request_id=request_id,
        workspace=request.workspace,
        plan_id=request.plan_id,
        decision_id=request.decision_id,
        type=api.CHECKPOINT_TYPE_BEFORE_ROLLBACK,
    )


def _change_stream(content: ContentReader, trees: TreeStore, present_parts: Parts, target_parts: Parts) -> ChangeStream:
    """The paths that differ, and the times that their files had."""
    stream = ChangeStream()
    for resource, (present, target) in pair_up(present_parts, target_parts).items():
        changes = list(changes_between(trees, [present], [target], include_hidden=True, include_copies=True))
        if target.layout == LAYOUT_FILES and not target.ignore_rules_id:
            # A sandbox that works in place treats build outputs differently, so it is told which they are.
            classifier = IgnoreClassifier(content, target, target, in_any_folder=True)
            changes = [change._replace(ignored=classifier.would_ignore(change.path, change.new)) for change in changes]
        stream.changes += changes
        for change in changes:
            stream.add_content(change, change.new)
        times = {}
        if target.times_id:
            times = _recorded_times(trees, present, target, changes)
        elif target.layout == LAYOUT_FILES:
            times = _times_without_a_record(content, target, changes)
        for path, time in times.items():
            stream.times.append(PathTime(resource, path, time, exact=True))
    return stream


def _recorded_times(
    trees: TreeStore, present: api.CheckpointPart, target: api.CheckpointPart, changes: list[PathChange]
) -> dict[bytes, int]:
    recorded = FileTimes(trees, target)
    times = dict(recorded.differing_from(present, include_hidden=True))
    for change in changes:
        if change.path not in times:
            time = recorded.of(change.path)
            if time is not None:
                times[change.path] = time
    return times


def _times_without_a_record(
    content: ContentReader, target: api.CheckpointPart, changes: list[PathChange]
) -> dict[bytes, int]:
    """A checkpoint without times does not say which outputs were current, so none may look as if it were.

    Where `.gitignore` files are only a hint, as when work is done in place, unwritten files keep their times.
    """
    classifier = IgnoreClassifier(content, target, target, in_any_folder=True)
    candidates: Iterable[PathChange] = changes
    if target.ignore_rules_id:
        candidates = changes_between(content.trees(), [], [target])
    return {
        change.path: LONG_AGO
        for change in candidates
        if kind_of(change.new) == FILE and classifier.would_ignore(change.path, change.new)
    }
