"""Sandboxes and checkpoints without a plan, for a team that has its own agent loop."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Self, Unpack

from takeback.checkpoint.v1 import checkpoint_pb2
from takeback.checkpoint.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from takeback.invariant.v1.invariant_pb2 import CHECK_TIME_BEFORE_APPLY, CHECK_TIME_EACH_DECISION, EffectiveInvariant
from takeback.invariant.v1.verdict_pb2 import CheckInvariantsRequest, Verdict
from takeback.invariant.v1.verdict_pb2_grpc import VerdictServiceStub
from takeback.sandbox.v1 import workspace_pb2
from takeback.sandbox.v1.transfer_pb2 import ApplyOptions, SettleApplyRequest, SettleApplyResponse
from takeback.sandbox.v1.transfer_pb2_grpc import OutcomeServiceStub
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from takeback.type.v1.change_pb2 import LAYOUT_FILES, ApplyPreview
from takeback.type.v1.commit_pb2 import CommitSource
from takeback.type.v1.step_pb2 import Step
from takeback.type.v1.workspace_pb2 import Receipt, WorkspaceRef
from takeback_client import steps
from takeback_client.checkpoints import Checkpoints, Diff
from takeback_client.commits import StepCommits
from takeback_client.connection import ServiceConnection, new_request_id, or_new, user_name
from takeback_client.values import duration, enum_value
from takeback_shared.errors import NotFoundError, TakebackError
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT


class Workspace:
    """One sandbox for each resource. There are no gates, and checkpoints and checks happen only when asked for.

    Its checkpoints carry `label` as their `plan_id`, and are kept until it is closed and for the retention time after.
    """

    def __init__(
        self, connection: ServiceConnection, sandboxes: Sequence[workspace_pb2.SandboxSpec], label: str
    ) -> None:
        self._connection = connection
        self._stub = connection.stub
        self._applied = False
        self.ref = WorkspaceRef(workspace_id=new_id())
        self.label = label or self.ref.workspace_id
        self.sandboxes = self._open(sandboxes, rebuild=False)
        try:
            self.base = self.checkpoint(type="pre_execute")
            """The resources as they were found."""
        except BaseException:
            self._discard()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, step: Step, *, request_id: str | None = None) -> workspace_pb2.RunToolResponse:
        """Runs one tool, built with `takeback_client.steps`."""
        request = workspace_pb2.RunToolRequest(request_id=or_new(request_id), workspace=self.ref, step=step)
        return self._stub(WorkspaceServiceStub, self.ref.replica).RunTool(request, timeout=LONG_TIMEOUT)

    def shell(self, command: steps.Command, **options: Unpack[steps.Options]) -> workspace_pb2.RunToolResponse:
        return self.run(steps.shell(command, **options))

    def check(
        self, command: steps.Command, *, resource: str = "", timeout: float | timedelta | None = None
    ) -> workspace_pb2.RunCheckResponse:
        """Runs a command, and discards whatever it writes."""
        request = workspace_pb2.RunCheckRequest(
            workspace=self.ref, resource=resource, shell=steps.command_message(command), timeout=duration(timeout)
        )
        return self._stub(WorkspaceServiceStub, self.ref.replica).RunCheck(request, timeout=LONG_TIMEOUT)

    def check_rules(
        self, rules: Sequence[EffectiveInvariant], since_checkpoint_id: str, *, before_apply: bool = False
    ) -> Sequence[Verdict]:
        """Takes a checkpoint, and has the invariant service check what changed since another. It restores nothing.

        The rules come from `Client.invariants.resolve`. Those for `before_apply` are checked only with that flag.
        """
        checked = self.checkpoint(type="post_execute" if before_apply else "after_decision")
        request = CheckInvariantsRequest(
            request_id=new_request_id(),
            invariants=rules,
            time=CHECK_TIME_BEFORE_APPLY if before_apply else CHECK_TIME_EACH_DECISION,
            workspace=self.ref,
            from_checkpoint_id=since_checkpoint_id,
            to_checkpoint_id=checked.checkpoint_id,
            plan_id=self.label,
        )
        return self._stub(VerdictServiceStub).CheckInvariants(request, timeout=LONG_TIMEOUT).verdicts

    def checkpoint(
        self, note: str = "", *, decision_id: str = "", type: str = "manual", request_id: str | None = None
    ) -> checkpoint_pb2.Checkpoint:
        request = checkpoint_pb2.CreateWorkspaceSnapshotRequest(
            request_id=or_new(request_id),
            workspace=self.ref,
            plan_id=self.label,
            decision_id=decision_id,
            type=enum_value(checkpoint_pb2.CheckpointType, type),
            note=note,
        )
        return self._stub(CheckpointServiceStub).CreateWorkspaceSnapshot(request, timeout=LONG_TIMEOUT).checkpoint

    def rollback(
        self, checkpoint_id: str, *, request_id: str | None = None
    ) -> checkpoint_pb2.RestoreCheckpointResponse:
        """Restores a checkpoint, after saving the state that it leaves. A workspace that was lost is made again."""
        request = checkpoint_pb2.RestoreCheckpointRequest(
            request_id=or_new(request_id), workspace=self.ref, checkpoint_id=checkpoint_id, plan_id=self.label
        )
        try:
            return self._stub(CheckpointServiceStub).RestoreCheckpoint(request, timeout=LONG_TIMEOUT)
        except NotFoundError as failure:
            if failure.reason != Reason.WORKSPACE_LOST:
                raise
        specs = [
            workspace_pb2.SandboxSpec(resource_id=box.resource_id, strategy=box.strategy) for box in self.sandboxes
        ]
        self._open(specs, rebuild=True)
        request.workspace.CopyFrom(self.ref)
        return self._stub(CheckpointServiceStub).RestoreCheckpoint(request, timeout=LONG_TIMEOUT)

    def merge(
        self, from_checkpoint_id: str, to_checkpoint_id: str, *, dry_run: bool = False, request_id: str | None = None
    ) -> checkpoint_pb2.MergeCheckpointsResponse:
        """Merges in the difference between two checkpoints, or nothing if it conflicts. Swap them to undo it."""
        request = checkpoint_pb2.MergeCheckpointsRequest(
            request_id=or_new(request_id),
            workspace=self.ref,
            from_checkpoint_id=from_checkpoint_id,
            to_checkpoint_id=to_checkpoint_id,
            dry_run=dry_run,
        )
        return self._stub(CheckpointServiceStub).MergeCheckpoints(request, timeout=LONG_TIMEOUT)

    def diff(self) -> Diff:
        """Takes a checkpoint for review, and returns its difference from `base`, as Apply would write it."""
        reviewed = self.checkpoint(type="post_execute")
        preview = ApplyPreview(in_place_resources=[sandbox.resource for sandbox in self.sandboxes if sandbox.in_place])
        return Diff(self._connection, self.base.checkpoint_id, reviewed.checkpoint_id, preview)

    def commits(self, checkpoint_id: str, *, patches: bool = False) -> StepCommits:
        """The git commits that commands had made by this checkpoint, which `apply` delivers with `keep_commits`."""
        request = checkpoint_pb2.ReadCommitsRequest(
            source=self._commit_source(checkpoint_id),
            base_checkpoint_id=self.base.checkpoint_id,
            patches=patches,
            replica=self.ref.replica,
        )
        responses = self._stub(CheckpointServiceStub).ReadCommits(request, timeout=LONG_TIMEOUT)
        return StepCommits.from_pieces(response.piece for response in responses)

    def apply(
        self,
        checkpoint_id: str,
        *,
        branch: str = "",
        commit_message: str = "",
        keep_commits: bool = False,
        include_ignored: bool = False,
        in_phases: bool = False,
        allow_drift: float = 0,
        request_id: str | None = None,
    ) -> checkpoint_pb2.ApplyCheckpointResponse:
        """Writes the reviewed checkpoint to the real resources. Without a `receipt`, only `phases` were written.

        For a rehearsal, `in_phases` allows several commits, and a row count may differ by `allow_drift` percent.
        An error does not say whether anything was written: give a `request_id`, and ask `settle`.
        """
        if keep_commits:
            self.commits(checkpoint_id)  # A service that would pass over the field, and squash, fails this call.
        request = checkpoint_pb2.ApplyCheckpointRequest(
            request_id=or_new(request_id),
            workspace=self.ref,
            base_checkpoint_id=self.base.checkpoint_id,
            checkpoint_id=checkpoint_id,
            options=ApplyOptions(
                applied_by=user_name(),
                branch=branch,
                commit_message=commit_message or f"Apply checkpoint {checkpoint_id}",
                include_ignored=include_ignored,
                keep_commits=keep_commits,
                in_phases=in_phases,
                allow_drift_percent=allow_drift,
            ),
            commits=self._commit_source(checkpoint_id) if keep_commits else None,
        )
        response = self._stub(CheckpointServiceStub).ApplyCheckpoint(request, timeout=LONG_TIMEOUT)
        if response.HasField("receipt"):
            self._applied = True
        return response

    def settle(self, request_id: str) -> SettleApplyResponse:
        """Finishes or undoes the Apply with this request id, and says if it is written, not written or in doubt."""
        request = SettleApplyRequest(apply_id=request_id, workspace_id=self.ref.workspace_id)
        outcome = self._stub(OutcomeServiceStub, self.ref.replica).SettleApply(request, timeout=LONG_TIMEOUT)
        if outcome.HasField("written"):
            self._applied = True
        return outcome

    def written(self, receipt: Receipt) -> Diff:
        """Exactly what an Apply wrote to folders, which after a merge is not the change that was reviewed."""
        if not receipt.after_checkpoint_id:
            return Diff(self._connection, self.base.checkpoint_id, receipt.checkpoint_id)
        request = checkpoint_pb2.RecordApplyRequest(
            receipt=receipt, base_checkpoint_id=self.base.checkpoint_id, plan_id=self.label
        )
        self._stub(CheckpointServiceStub).RecordApply(request, timeout=LONG_TIMEOUT)
        return Diff(self._connection, receipt.before_checkpoint_id, receipt.after_checkpoint_id)

    def close(self) -> None:
        """Deletes the sandboxes. A folder that was worked on in place is first restored, unless it was applied."""
        if not self._applied and any(sandbox.in_place for sandbox in self.sandboxes):
            self.rollback(self.base.checkpoint_id)
        self._discard()
        self.sandboxes = []
        Checkpoints(self._connection).release(self.label)

    def _commit_source(self, checkpoint_id: str) -> CommitSource:
        private = [each for each in self.sandboxes if each.layout == LAYOUT_FILES and not each.in_place]
        return CommitSource(
            resource_ids={each.resource: each.resource_id for each in private},
            first_checkpoint_id=self.base.checkpoint_id,
            checkpoint_id=checkpoint_id,
        )

    def _open(self, specs: Sequence[workspace_pb2.SandboxSpec], rebuild: bool) -> Sequence[workspace_pb2.Sandbox]:
        request = workspace_pb2.OpenWorkspaceRequest(
            request_id=new_request_id(),
            workspace=WorkspaceRef(workspace_id=self.ref.workspace_id),
            sandboxes=specs,
            plan_id=self.label,
            rebuild=rebuild,
        )
        try:
            response = self._stub(WorkspaceServiceStub).OpenWorkspace(request, timeout=LONG_TIMEOUT)
        except TakebackError as refusal:
            if "replica" not in refusal.metadata:
                raise
            # The refusal names the replica that must hold this workspace.
            request.workspace.replica = refusal.metadata["replica"]
            sandbox = self._stub(WorkspaceServiceStub, request.workspace.replica)
            response = sandbox.OpenWorkspace(request, timeout=LONG_TIMEOUT)
        self.ref = response.workspace
        return response.sandboxes

    def _discard(self) -> None:
        request = workspace_pb2.CloseWorkspaceRequest(request_id=new_request_id(), workspace=self.ref)
        self._stub(WorkspaceServiceStub, self.ref.replica).CloseWorkspace(request, timeout=LONG_TIMEOUT)
