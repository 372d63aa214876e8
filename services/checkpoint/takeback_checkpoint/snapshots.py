"""CreateWorkspaceSnapshot: captures a workspace, and commits it as a checkpoint."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa
from opentelemetry.metrics import Meter

from takeback.checkpoint.v1 import checkpoint_pb2
from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint, CheckpointMetadata, CheckpointType
from takeback.checkpoint.v1.checkpoint_pb2 import CreateWorkspaceSnapshotRequest as Request
from takeback.checkpoint.v1.checkpoint_pb2 import CreateWorkspaceSnapshotResponse as Response
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.changes import compare
from takeback_checkpoint.changes.ignored import marked_changes
from takeback_checkpoint.errors import DamagedError, OvertakenError
from takeback_checkpoint.sandbox.capture import WorkspaceCapture
from takeback_checkpoint.sandbox.scan import WorkspaceScanner
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.store.content import ContentReader
from takeback_checkpoint.store.plan_namespaces import PlanNamespaceTable
from takeback_checkpoint.store.source_trees import SourceTreeTable
from takeback_checkpoint.store.workspace_heads import WorkspaceHead, WorkspaceHeadTable
from takeback_checkpoint.tree.parts import Parts, state_id_of
from takeback_shared import clock
from takeback_shared.db.idempotency import RequestLog, request_id_of
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc import paging
from takeback_shared.rpc.peers import Peers
from takeback_shared.telemetry.providers import BYTES_BUCKETS, SECONDS_BUCKETS

# How often to start over, by reason.
_RETRIES: dict[str, int] = {
    # Each time, another call has made progress.
    Reason.OVERTAKEN: 30,
    Reason.WORKSPACE_CHANGED: 3,
    # Damage, once it is reported, makes the next attempt list everything.
    Reason.CONTENT_DAMAGED: 1,
}


@dataclass(frozen=True)
class SnapshotOutcome:
    response: Response | None
    """None if the state needed no checkpoint."""
    capture: WorkspaceCapture
    head: WorkspaceHead
    """The latest that this call knows."""


class _Label(NamedTuple):
    type: CheckpointType.ValueType
    decision_id: str


class Snapshotter:
    def __init__(
        self,
        checkpoints: CheckpointTable,
        heads: WorkspaceHeadTable,
        source_trees: SourceTreeTable,
        namespaces: PlanNamespaceTable,
        content: ContentReader,
        requests: RequestLog,
        peers: Peers,
        meter: Meter,
    ) -> None:
        self._checkpoints = checkpoints
        self._heads = heads
        self._source_trees = source_trees
        self._namespaces = namespaces
        self._content = content
        self._requests = requests
        self._peers = peers
        self._duration = meter.create_histogram(
            "takeback.checkpoint.duration",
            "s",
            "How long checkpoints take",
            explicit_bucket_boundaries_advisory=SECONDS_BUCKETS,
        )
        self._size = meter.create_histogram(
            "takeback.checkpoint.size",
            "By",
            "How much each checkpoint stores",
            explicit_bucket_boundaries_advisory=BYTES_BUCKETS,
        )

    def create(self, request: Request, caller: Caller) -> Response:
        request_id_of(request)  # Refuses a malformed id before any work is done.
        try:
            response = self.record(request, caller).response
        except TakebackError:
            # Repeats are rare, so one is only noticed by its commit, or here if its workspace is gone by now.
            response = self._requests.earlier(request, Response)
            if response is None:
                raise
        return Response() if response is None else response

    def record(
        self,
        request: Request,
        caller: Caller,
        *,
        restoring: Checkpoint | None = None,
        saved_tree_ids: Collection[str] = (),
    ) -> SnapshotOutcome:
        """Makes a checkpoint of a workspace, unless its state is among `saved_tree_ids`.

        Fails first if the checkpoint that the caller is `restoring` holds other resources.
        """
        started = time.perf_counter()
        thorough = request.type == checkpoint_pb2.CHECKPOINT_TYPE_POST_EXECUTE and not request.trust_journals
        retries_left = dict(_RETRIES)
        while True:
            head = self._heads.get(request.workspace.workspace_id)
            scanner = WorkspaceScanner(self._peers, request.workspace, head, self._content.trees(), caller)
            capture = WorkspaceCapture(scanner, self._source_trees, self._content.objects)
            try:
                capture.run(thorough=thorough)
                if restoring is not None:
                    _require_same_resources(capture.parts, restoring)
                if saved_tree_ids and state_id_of(capture.parts) in saved_tree_ids:
                    return SnapshotOutcome(None, capture, head)
                label = self._label(request, capture)
                if label is None:
                    return SnapshotOutcome(None, capture, head)
                outcome = self._commit(request, label, capture, caller)
                break
            except TakebackError as failure:
                if retries_left.get(failure.reason, 0) == 0:
                    raise
                retries_left[failure.reason] -= 1
                if failure.reason == Reason.WORKSPACE_CHANGED:
                    thorough = True
        labels = {"checkpoint.type": CheckpointType.Name(label.type)}
        self._duration.record(time.perf_counter() - started, labels)
        self._size.record(capture.upload.stored_bytes, labels)
        return outcome

    def _label(self, request: Request, capture: WorkspaceCapture) -> _Label | None:
        """None if no checkpoint is wanted."""
        if not self._is_unchanged(request, capture):
            return _Label(request.type or checkpoint_pb2.CHECKPOINT_TYPE_MANUAL, request.decision_id)
        if request.next_decision_id:
            return _Label(checkpoint_pb2.CHECKPOINT_TYPE_BEFORE_DECISION, request.next_decision_id)
        return None

    def _is_unchanged(self, request: Request, capture: WorkspaceCapture) -> bool:
        if not request.unless_same_as_checkpoint_id:
            return False
        same_as = capture.head.checkpoint
        if same_as is None or same_as.checkpoint_id != request.unless_same_as_checkpoint_id:
            same_as = self._checkpoints.get(request.unless_same_as_checkpoint_id)
        return not any(compare.changes_between(capture.trees, same_as.parts, capture.parts))

    def _commit(self, request: Request, label: _Label, capture: WorkspaceCapture, caller: Caller) -> SnapshotOutcome:
        response = _describe(request, label, capture)
        checkpoint = response.checkpoint
        head = capture.head

        def write(connection: sa.Connection) -> Response:
            nonlocal head
            lock.share_unless_swept(connection, head.sweeps)
            moved = self._heads.move(connection, head, checkpoint, capture.tokens)
            if moved is None:
                raise OvertakenError("another checkpoint of this workspace")
            head = moved
            capture.upload.commit(connection)
            self._checkpoints.insert(connection, checkpoint, capture.upload.stored_bytes)
            self._namespaces.assign(connection, {request.plan_id: request.namespace})
            self._source_trees.put(connection, capture.source_trees, checkpoint.checkpoint_id, head.damage_reports)
            caller.raise_if_gone()
            fault_point("checkpoint.snapshot.commit")
            return response

        first_response = self._requests.once(request, Response, write)
        fault_point("checkpoint.snapshot.committed")
        if request.namespace and first_response is response:
            self._namespaces.note_committed(request.plan_id)
        for node_id, node in capture.trees.new_nodes.items():
            self._content.cache_node(node_id, node)
        if first_response is response and label.type == checkpoint_pb2.CHECKPOINT_TYPE_AFTER_DECISION:
            response.nothing_ignored = self._is_nothing_ignored(response, capture)
        return SnapshotOutcome(first_response, capture, head)

    def _is_nothing_ignored(self, response: Response, capture: WorkspaceCapture) -> bool:
        """It spares most decisions a call to ListLeftOut. It reads new `.gitignore` files, so it follows the commit."""
        parent = capture.head.checkpoint
        if parent is None or response.next_page_token:
            return False
        return not any(change.ignored for change in marked_changes(self._content, parent.parts, capture.parts))


def _require_same_resources(parts: Parts, target: Checkpoint) -> None:
    here = {part.resource: part.layout for part in parts}
    there = {part.resource: part.layout for part in target.parts}
    if here != there:
        raise FailedPreconditionError(
            Reason.RESOURCES_DIFFER,
            f"Checkpoint {target.checkpoint_id} holds other resources ({', '.join(there)}) than this workspace "
            f"({', '.join(here)}). Nothing was written. Choose a checkpoint of the same resources.",
        )


def _describe(request: Request, label: _Label, capture: WorkspaceCapture) -> Response:
    """The new checkpoint, and the first page of its changes since its parent."""
    parent = capture.head.checkpoint
    try:
        changed = compare.changes_between(capture.trees, parent.parts, capture.parts) if parent else ()
        summary, first_changes = compare.summarize(changed, based=parent is not None)
    except DamagedError:
        # Rules are checked against this diff, so a checkpoint must have one. The exception is the checkpoint that a
        # restore saves, since a restore is how a plan recovers from damage.
        if request.type != checkpoint_pb2.CHECKPOINT_TYPE_BEFORE_ROLLBACK:
            raise
        parent = None
        summary, first_changes = compare.summarize((), based=False)
    checkpoint = Checkpoint(
        checkpoint_id=new_id(),
        parent_id=parent.checkpoint_id if parent else "",
        plan_id=request.plan_id,
        decision_id=label.decision_id,
        type=label.type,
        workspace_id=request.workspace.workspace_id,
        tree_id=state_id_of(capture.parts),
        parts=capture.parts,
        conversation=capture.conversation,
        metadata=CheckpointMetadata(extra=summary),
        create_time=clock.timestamp(clock.now()),
        note=request.note,
        capture_time_ns=capture.time_ns,
    )
    page, token = compare.page(first_changes, paging.DEFAULT_PAGE_SIZE)
    return Response(checkpoint=checkpoint, changes=page, next_page_token=token)
