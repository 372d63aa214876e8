"""Creates checkpoints."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa
from opentelemetry.metrics import Meter

from takeback.checkpoint.v1 import checkpoint_pb2
from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint, CheckpointMetadata, CheckpointType
from takeback.checkpoint.v1.checkpoint_pb2 import CreateWorkspaceSnapshotRequest as Request
from takeback.checkpoint.v1.checkpoint_pb2 import CreateWorkspaceSnapshotResponse as Response
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceStub
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_checkpoint import changes
from takeback_checkpoint.capture import Capture
from takeback_checkpoint.damage import DamagedError
from takeback_checkpoint.deadline import Deadline
from takeback_checkpoint.store import lock
from takeback_checkpoint.store.catalog import Catalog, Position
from takeback_checkpoint.store.content import Content
from takeback_shared import clock
from takeback_shared.db.idempotency import Requests, request_id_of
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc import paging
from takeback_shared.rpc.peers import Peers
from takeback_shared.telemetry.providers import BYTES_BUCKETS, SECONDS_BUCKETS

# How often to start over, by reason. Being overtaken means that someone else got on. Damage, once it is reported,
# makes the next attempt list everything.
_RETRIES: dict[str, int] = {Reason.OVERTAKEN: 30, Reason.WORKSPACE_CHANGED: 3, Reason.CONTENT_DAMAGED: 1}


@dataclass(frozen=True)
class Recorded:
    """`response` is None if the state needed no checkpoint. `position` is the latest that this call knows."""

    response: Response | None
    capture: Capture
    position: Position


class Snapshots:
    def __init__(self, catalog: Catalog, content: Content, requests: Requests, peers: Peers, meter: Meter) -> None:
        self._catalog = catalog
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

    def create(self, request: Request, deadline: Deadline) -> Response:
        # Repeats are rare, so one is only noticed by its commit, or here if its workspace is gone by now.
        request_id_of(request)
        try:
            response = self.record(request, deadline).response
        except TakebackError:
            response = self._requests.earlier(request, Response)
            if response is None:
                raise
        assert response is not None
        return response

    def record(
        self,
        request: Request,
        deadline: Deadline,
        *,
        restoring: Checkpoint | None = None,
        unless: Collection[str] = (),
    ) -> Recorded:
        """Records a workspace, unless its tree id is among `unless`. Fails if `restoring` does not fit it."""
        started = time.perf_counter()
        sandbox = self._peers.sandbox(request.workspace.replica, TransferServiceStub)
        thorough = request.type == checkpoint_pb2.CHECKPOINT_TYPE_POST_EXECUTE
        retries = dict(_RETRIES)
        while True:
            capture = Capture(self._catalog, self._content, sandbox, request.workspace, deadline)
            try:
                capture.run(thorough=thorough)
                if restoring is not None:
                    _check_fit(capture.parts, restoring)
                if unless and capture.tree_id in unless:
                    return Recorded(None, capture, capture.position)
                recorded = self._commit(request, capture, deadline)
                break
            except TakebackError as failure:
                if not retries.get(failure.reason):
                    raise
                retries[failure.reason] -= 1
                thorough |= failure.reason == Reason.WORKSPACE_CHANGED
        labels = {"checkpoint.type": CheckpointType.Name(_type(request))}
        self._duration.record(time.perf_counter() - started, labels)
        self._size.record(capture.upload.stored_bytes, labels)
        return recorded

    def look(self, workspace: WorkspaceRef, deadline: Deadline, *, real: Collection[str] = ()) -> Capture:
        """The trees of a workspace, or of its `real` resources, as they are now. Nothing is stored."""
        sandbox = self._peers.sandbox(workspace.replica, TransferServiceStub)
        capture = Capture(self._catalog, self._content, sandbox, workspace, deadline)
        if real:
            capture.look_at_real(real)
        else:
            capture.look()
        return capture

    def _commit(self, request: Request, capture: Capture, deadline: Deadline) -> Recorded:
        response = _describe(request, capture)
        position = capture.position

        def write(connection: sa.Connection) -> Response:
            nonlocal position
            checkpoint = response.checkpoint
            lock.share_unswept(connection, position.sweeps)
            moved = self._catalog.move(connection, position, checkpoint, capture.tokens)
            if moved is None:
                raise lock.OvertakenError("another checkpoint of this workspace")
            position = moved
            capture.upload.commit(connection)
            self._catalog.insert(connection, checkpoint)
            self._catalog.remember_sources(
                connection, capture.sources, checkpoint.checkpoint_id, position.damage_reports
            )
            deadline.check()
            fault_point("checkpoint.snapshot.commit")
            return response

        first = self._requests.once(request, Response, write)
        fault_point("checkpoint.snapshot.committed")
        for node_id, (node, _) in capture.forest.made.items():
            self._content.remember(node_id, node)
        return Recorded(first, capture, position)


def _type(request: Request) -> CheckpointType.ValueType:
    return request.type or checkpoint_pb2.CHECKPOINT_TYPE_MANUAL


def _check_fit(parts: changes.Parts, target: Checkpoint) -> None:
    here, there = ({part.resource: part.layout for part in side} for side in (parts, target.parts))
    if here != there:
        raise FailedPreconditionError(
            Reason.RESOURCES_DIFFER,
            f"Checkpoint {target.checkpoint_id} holds other resources ({', '.join(there)}) than this workspace "
            f"({', '.join(here)}). Nothing was written. Choose a checkpoint of the same resources.",
        )


def _describe(request: Request, capture: Capture) -> Response:
    parent = capture.position.checkpoint
    try:
        changed = changes.between(capture.forest, parent.parts, capture.parts) if parent else ()
        summary, first = changes.summarize(changed, based=parent is not None)
    except DamagedError:
        # Rules are checked against this diff, so no other checkpoint may go without. A restore is the way out.
        if request.type != checkpoint_pb2.CHECKPOINT_TYPE_BEFORE_ROLLBACK:
            raise
        parent = None
        summary, first = changes.summarize((), based=False)
    checkpoint = Checkpoint(
        checkpoint_id=new_id(),
        parent_id=parent.checkpoint_id if parent else "",
        plan_id=request.plan_id,
        decision_id=request.decision_id,
        type=_type(request),
        workspace_id=request.workspace.workspace_id,
        tree_id=capture.tree_id,
        parts=capture.parts,
        metadata=CheckpointMetadata(extra=summary),
        create_time=clock.timestamp(clock.now()),
        note=request.note,
        capture_time_ns=capture.time,
    )
    shown, token = changes.page(first, paging.DEFAULT_PAGE_SIZE)
    return Response(checkpoint=checkpoint, changes=shown, next_page_token=token)
