"""CheckpointService: checks each request, and passes it to the module that is named for it."""

from __future__ import annotations

from collections.abc import Iterator

from grpc import ServicerContext

from takeback.checkpoint.v1 import checkpoint_pb2 as api
from takeback.checkpoint.v1.checkpoint_pb2_grpc import CheckpointServiceServicer
from takeback_checkpoint.apply import CheckpointApplier
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.derive import CheckpointDeriver
from takeback_checkpoint.keep import EffectKeeper
from takeback_checkpoint.merge import CheckpointMerger
from takeback_checkpoint.read_commits import CommitReader
from takeback_checkpoint.record_apply import ApplyRecorder
from takeback_checkpoint.restore import CheckpointRestorer
from takeback_checkpoint.rpc.labels import check_labels, require_labels
from takeback_checkpoint.snapshots import Snapshotter
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_shared.call_context import allowed_namespaces
from takeback_shared.contracts.selections import check_selection
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason
from takeback_shared.rpc import paging
from takeback_shared.rpc.servicer import servicer

_MAX_NOTE = 10_000


@servicer
class CheckpointServicer(CheckpointServiceServicer):
    def __init__(
        self,
        checkpoints: CheckpointTable,
        snapshotter: Snapshotter,
        restorer: CheckpointRestorer,
        merger: CheckpointMerger,
        applier: CheckpointApplier,
        apply_recorder: ApplyRecorder,
        commit_reader: CommitReader,
        deriver: CheckpointDeriver,
        keeper: EffectKeeper,
    ) -> None:
        self._checkpoints = checkpoints
        self._snapshotter = snapshotter
        self._restorer = restorer
        self._merger = merger
        self._applier = applier
        self._apply_recorder = apply_recorder
        self._commit_reader = commit_reader
        self._deriver = deriver
        self._keeper = keeper

    def CreateWorkspaceSnapshot(
        self, request: api.CreateWorkspaceSnapshotRequest, context: ServicerContext
    ) -> api.CreateWorkspaceSnapshotResponse:
        require_labels(workspace_id=request.workspace.workspace_id)
        check_labels(plan_id=request.plan_id, decision_id=request.decision_id, namespace=request.namespace)
        if request.type not in api.CheckpointType.values():
            raise InvalidArgumentError(Reason.INVALID_TYPE, f"{request.type} is not a checkpoint type. Leave it unset.")
        if len(request.note) > _MAX_NOTE:
            raise InvalidArgumentError(Reason.NOTE_TOO_LONG, f"The note is over {_MAX_NOTE:,} characters. Shorten it.")
        return self._snapshotter.create(request, Caller(context))

    def GetCheckpoint(self, request: api.GetCheckpointRequest, context: ServicerContext) -> api.GetCheckpointResponse:
        check_labels(plan_id=request.plan_id)
        return api.GetCheckpointResponse(checkpoint=self._checkpoints.get(request.checkpoint_id, request.plan_id))

    def ListCheckpoints(
        self, request: api.ListCheckpointsRequest, context: ServicerContext
    ) -> api.ListCheckpointsResponse:
        check_labels(plan_id=request.plan_id, decision_id=request.decision_id)
        size = paging.page_size(request.page_size)
        page, token = self._checkpoints.page(
            request.plan_id, request.decision_id, size, request.page_token, allowed_namespaces()
        )
        return api.ListCheckpointsResponse(checkpoints=page, next_page_token=token)

    def RestoreCheckpoint(
        self, request: api.RestoreCheckpointRequest, context: ServicerContext
    ) -> api.RestoreCheckpointResponse:
        require_labels(workspace_id=request.workspace.workspace_id)
        check_labels(plan_id=request.plan_id, decision_id=request.decision_id)
        return self._restorer.restore(request, Caller(context))

    def MergeCheckpoints(
        self, request: api.MergeCheckpointsRequest, context: ServicerContext
    ) -> api.MergeCheckpointsResponse:
        require_labels(workspace_id=request.workspace.workspace_id)
        return self._merger.merge(request, Caller(context))

    def ApplyCheckpoint(
        self, request: api.ApplyCheckpointRequest, context: ServicerContext
    ) -> api.ApplyCheckpointResponse:
        require_labels(workspace_id=request.workspace.workspace_id)
        return self._applier.apply(request, Caller(context))

    def RecordApply(self, request: api.RecordApplyRequest, context: ServicerContext) -> api.RecordApplyResponse:
        receipt = request.receipt
        require_labels(
            plan_id=request.plan_id,
            before_checkpoint_id=receipt.before_checkpoint_id,
            after_checkpoint_id=receipt.after_checkpoint_id,
        )
        self._apply_recorder.record(request, Caller(context))
        return api.RecordApplyResponse()

    def DeriveCheckpoint(
        self, request: api.DeriveCheckpointRequest, context: ServicerContext
    ) -> api.DeriveCheckpointResponse:
        require_labels(plan_id=request.plan_id)
        check_selection(request.selection)
        return self._deriver.derive(request, Caller(context))

    def KeepEffects(self, request: api.KeepEffectsRequest, context: ServicerContext) -> api.KeepEffectsResponse:
        require_labels(workspace_id=request.workspace.workspace_id, plan_id=request.plan_id)
        for effect in request.effects:
            check_labels(decision_id=effect.decision_id)
        return self._keeper.keep(request, Caller(context))

    def ReadCommits(
        self, request: api.ReadCommitsRequest, context: ServicerContext
    ) -> Iterator[api.ReadCommitsResponse]:
        yield from self._commit_reader.read(request, Caller(context))
