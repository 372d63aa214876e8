"""The calls that open, capture, restore, merge and close one workspace."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.checkpoint.v1 import checkpoint_pb2
from takeback.checkpoint.v1.checkpoint_pb2 import (
    CheckpointType,
    CreateWorkspaceSnapshotResponse,
    MergeCheckpointsResponse,
    RestoreCheckpointResponse,
)
from takeback.sandbox.v1.workspace_pb2 import (
    CloseWorkspaceRequest,
    OpenWorkspaceRequest,
    OpenWorkspaceResponse,
    SandboxSpec,
)
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from takeback.type.v1.environment_pb2 import ENVIRONMENT_KIND_HOST
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_plan.clients import is_sandbox_away
from takeback_plan.domain.position import Base
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.seeding import open_with_progress
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason

# Failures to capture a workspace that leave it possible to start from a new one.
UNCAPTURABLE = (Reason.PATH_UNREADABLE, Reason.DISK_FULL, Reason.REHEARSAL_FAILED)
# Refusals to open a workspace that may name a better replica. They pass with time.
NO_PLACE = (Reason.NO_CAPACITY, Reason.WORKSPACE_ELSEWHERE)
_MAX_REFERRALS = 3


class WorkspaceClient:
    def __init__(self, lease: PlanLease, workspace_id: str, replica: str) -> None:
        self._lease = lease
        self._checkpoints = lease.clients.checkpoints
        self.ref = WorkspaceRef(workspace_id=workspace_id, epoch=lease.epoch, replica=replica)
        self.source_states: dict[str, str] = {}
        self._seed_times: dict[str, int] = {}

    @property
    def sandbox(self) -> WorkspaceServiceStub:
        """The replica of the sandbox service that has it."""
        return self._lease.clients.workspaces(self.ref.replica)

    def open(
        self, *, rebuild: bool = False, reset: bool = False, scratch: bool = False, reseed: bool = False
    ) -> OpenWorkspaceResponse:
        """A scratch workspace's rehearsals are left for a restore to fill, unless it is to `reseed` them."""
        lease = self._lease
        specs = [
            SandboxSpec(
                resource_id=resource.resource_id,
                strategy=sandbox.strategy,
                image_digest=resource.environment.image.digest,
            )
            for resource, sandbox in zip(lease.definition.resources, lease.plan.public.sandboxes, strict=True)
        ]
        request = OpenWorkspaceRequest(
            request_id=new_id(),
            sandboxes=specs,
            plan_id=lease.plan_id,
            rebuild=rebuild,
            reset=reset,
            scratch=scratch,
            disposable=not scratch,
            live=lease.plan.public.live and not scratch,
            reseed=reseed,
        )
        if rebuild and lease.plan.public.forked_from_plan_id:
            request.like.workspace_id = lease.plan.public.forked_from_plan_id
        if scratch and not reseed and lease.plan.executor.has_rehearsal:
            request.like.workspace_id = lease.plan_id
        opened = self._open_following_referrals(request, _MAX_REFERRALS)
        self.ref.replica = opened.workspace.replica
        if request.live and not opened.live:
            raise FailedPreconditionError(
                Reason.LIVE_UNAVAILABLE, "The sandbox service is too old for a live plan. Upgrade it."
            )
        needs_host = any(each.environment.kind == ENVIRONMENT_KIND_HOST for each in lease.definition.resources)
        if needs_host and not any(each.environment == ENVIRONMENT_KIND_HOST for each in opened.sandboxes):
            raise FailedPreconditionError(
                Reason.ENVIRONMENT_UNAVAILABLE, "The sandbox service is too old for the host environment. Upgrade it."
            )
        if [each.image.digest for each in opened.sandboxes] != [spec.image_digest for spec in specs]:
            raise FailedPreconditionError(
                Reason.ENVIRONMENT_UNAVAILABLE, "The sandbox service is too old for an image. Upgrade it."
            )
        self.source_states = {each.resource: each.source_state for each in opened.sandboxes}
        self._seed_times = {
            each.resource: each.seed_time.ToMicroseconds() for each in opened.sandboxes if each.HasField("seed_time")
        }
        return opened

    def close(self) -> None:
        request = CloseWorkspaceRequest(request_id=new_id(), workspace=self.ref)
        try:
            self._lease.call(self.sandbox.CloseWorkspace, request)
        except TakebackError as error:
            if not (self.ref.replica and is_sandbox_away(error)):
                raise
            # Any replica can record that it is closed. If its own comes back, that one deletes the folder.
            self._lease.call(self._lease.clients.workspaces("").CloseWorkspace, request)

    def snapshot(
        self,
        kind: CheckpointType.ValueType,
        decision_id: str = "",
        *,
        listed: bool = True,
        note: str = "",
        trust_journals: bool = False,
    ) -> CreateWorkspaceSnapshotResponse:
        """`listed` says whether it becomes one of the plan's checkpoints."""
        request = checkpoint_pb2.CreateWorkspaceSnapshotRequest(
            request_id=new_id(),
            workspace=self.ref,
            plan_id=self._lease.plan_id if listed else "",
            decision_id=decision_id,
            type=kind,
            note=note,
            trust_journals=trust_journals,
        )
        return self._lease.call(self._checkpoints.CreateWorkspaceSnapshot, request)

    def snapshot_if_changed(
        self, checkpoint_id: str, decision_id: str, next_decision_id: str
    ) -> CreateWorkspaceSnapshotResponse:
        """With the same files as that checkpoint, it is the one before the next decision, or else it has none."""
        request = checkpoint_pb2.CreateWorkspaceSnapshotRequest(
            request_id=new_id(),
            workspace=self.ref,
            plan_id=self._lease.plan_id,
            decision_id=decision_id,
            type=checkpoint_pb2.CHECKPOINT_TYPE_AFTER_DECISION,
            unless_same_as_checkpoint_id=checkpoint_id,
            next_decision_id=next_decision_id,
        )
        return self._lease.call(self._checkpoints.CreateWorkspaceSnapshot, request)

    def snapshot_as_base(self) -> Base:
        if self._seed_times:
            self._lease.report(f"Storing the copy of {' and '.join(self._seed_times)} in a checkpoint.")
        taken = self.snapshot(checkpoint_pb2.CHECKPOINT_TYPE_PRE_EXECUTE).checkpoint
        return Base(
            checkpoint_id=taken.checkpoint_id,
            tree_id=taken.tree_id,
            source_states=self.source_states,
            seed_times=self._seed_times,
        )

    def restore(
        self,
        checkpoint_id: str,
        *,
        listed: bool,
        request_id: str = "",
        kept: Sequence[str] = (),
        with_conversation: bool = False,
    ) -> RestoreCheckpointResponse:
        """`listed` says whether the state that is left becomes one of the plan's checkpoints."""
        request = checkpoint_pb2.RestoreCheckpointRequest(
            request_id=request_id or new_id(),
            workspace=self.ref,
            checkpoint_id=checkpoint_id,
            plan_id=self._lease.plan_id if listed else "",
            kept_resources=kept,
            with_conversation=with_conversation,
        )
        return self._lease.call(self._checkpoints.RestoreCheckpoint, request)

    def restore_rehearsals(self, checkpoint_id: str) -> None:
        """Leaves every other resource as it is."""
        plan = self._lease.plan
        others = [each.resource for each in plan.public.sandboxes if each.resource not in plan.rehearsals]
        self.restore(checkpoint_id, listed=False, kept=others)

    def restore_or_reset(
        self, checkpoint_id: str, *, listed: bool, kept: Sequence[str] = (), with_conversation: bool = False
    ) -> RestoreCheckpointResponse:
        """Starts from a new workspace if the state that is left cannot be captured."""
        try:
            return self.restore(checkpoint_id, listed=listed, kept=kept, with_conversation=with_conversation)
        except TakebackError as error:
            if error.reason not in UNCAPTURABLE:
                raise
        self.open(reset=True)
        return self.restore(checkpoint_id, listed=listed, kept=kept, with_conversation=True)

    def merge(
        self,
        before: str,
        after: str,
        *,
        hidden: bool = False,
        dry_run: bool = False,
        mark: bool = False,
        kept: Sequence[str] = (),
    ) -> MergeCheckpointsResponse:
        """Merges in the change from one checkpoint to another."""
        request = checkpoint_pb2.MergeCheckpointsRequest(
            request_id=new_id(),
            workspace=self.ref,
            from_checkpoint_id=before,
            to_checkpoint_id=after,
            include_hidden=hidden,
            dry_run=dry_run,
            mark_conflicts=mark,
            kept_resources=kept,
        )
        return self._lease.call(self._checkpoints.MergeCheckpoints, request)

    def _open_following_referrals(self, request: OpenWorkspaceRequest, referrals: int) -> OpenWorkspaceResponse:
        request.workspace.CopyFrom(self.ref)
        try:
            if self._lease.plan.executor.has_rehearsal:
                return open_with_progress(self._lease, self.sandbox, request)
            opened: OpenWorkspaceResponse = self._lease.call(self.sandbox.OpenWorkspace, request)
        except TakebackError as error:
            if not (referrals and error.reason in NO_PLACE and "replica" in error.metadata):
                raise
            self.ref.replica = error.metadata["replica"]
            return self._open_following_referrals(request, referrals - 1)
        return opened
