"""A plan's workspace, which is only a cache of its position, and the throwaway ones beside it."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from takeback.checkpoint.v1 import checkpoint_pb2
from takeback.checkpoint.v1.checkpoint_pb2 import (
    CheckpointType,
    CreateWorkspaceSnapshotResponse,
    MergeCheckpointsResponse,
    RestoreCheckpointResponse,
)
from takeback.plan.v1.plan_pb2 import PLAN_STATE_CANCELLED, PlanSandbox
from takeback.sandbox.v1.workspace_pb2 import (
    CloseWorkspaceRequest,
    OpenWorkspaceRequest,
    OpenWorkspaceResponse,
    SandboxSpec,
)
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_plan.domain.state import Base, Cancel, Correct, Rollback, Scratch
from takeback_plan.downstream import is_sandbox_away
from takeback_plan.executor import in_place, queueing
from takeback_plan.executor.session import Session, SupersededError
from takeback_plan.store.edit import Edit
from takeback_shared.errors import TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason

# Failures that mean the workspace must be opened again and restored, and the work in hand started over.
LOST = (Reason.WORKSPACE_LOST, Reason.RESTORE_PENDING, Reason.OUTCOME_UNKNOWN, Reason.WORKSPACE_CHANGED)
UNCAPTURABLE = (Reason.PATH_UNREADABLE, Reason.DISK_FULL)
# Refusals to open a workspace that may name a better replica. They pass with time.
NO_PLACE = (Reason.NO_CAPACITY, Reason.WORKSPACE_ELSEWHERE)
_MAX_REFERRALS = 3
log = logging.getLogger(__name__)


class Space:
    """Checkpoint operations on one workspace."""

    def __init__(self, session: Session, workspace_id: str, replica: str) -> None:
        self._session = session
        self._checkpoints = session.downstream.checkpoints
        self.ref = WorkspaceRef(workspace_id=workspace_id, epoch=session.epoch, replica=replica)
        self.source_states: dict[str, str] = {}

    def open(self, *, rebuild: bool = False, reset: bool = False, scratch: bool = False) -> OpenWorkspaceResponse:
        session = self._session
        specs = [
            SandboxSpec(resource_id=resource.resource_id, strategy=sandbox.strategy)
            for resource, sandbox in zip(session.definition.resources, session.view.sandboxes, strict=True)
        ]
        request = OpenWorkspaceRequest(
            request_id=new_id(),
            sandboxes=specs,
            plan_id=session.plan_id,
            rebuild=rebuild,
            reset=reset,
            scratch=scratch,
            disposable=not scratch,
        )
        opened = self._open_somewhere(request, _MAX_REFERRALS)
        self.ref.replica = opened.workspace.replica
        self.source_states = {each.resource: each.source_state for each in opened.sandboxes}
        return opened

    def close(self) -> None:
        request = CloseWorkspaceRequest(request_id=new_id(), workspace=self.ref)
        try:
            self._session.call(self._session.downstream.workspaces(self.ref.replica).CloseWorkspace, request)
        except TakebackError as error:
            if not (self.ref.replica and is_sandbox_away(error)):
                raise
            # Any replica can record that it is closed. If its own comes back, that one deletes the folder.
            self._session.call(self._session.downstream.workspaces("").CloseWorkspace, request)

    def snapshot(
        self, kind: CheckpointType.ValueType, decision_id: str = "", *, listed: bool = True, note: str = ""
    ) -> CreateWorkspaceSnapshotResponse:
        request = checkpoint_pb2.CreateWorkspaceSnapshotRequest(
            request_id=new_id(),
            workspace=self.ref,
            plan_id=self._session.plan_id if listed else "",
            decision_id=decision_id,
            type=kind,
            note=note,
        )
        return self._session.call(self._checkpoints.CreateWorkspaceSnapshot, request)

    def snapshot_as_base(self) -> Base:
        taken = self.snapshot(checkpoint_pb2.CHECKPOINT_TYPE_PRE_EXECUTE).checkpoint
        return Base(checkpoint_id=taken.checkpoint_id, tree_id=taken.tree_id, source_states=self.source_states)

    def restore(
        self, checkpoint_id: str, *, listed: bool, request_id: str = "", kept: Sequence[str] = ()
    ) -> RestoreCheckpointResponse:
        """`listed` says whether the state that is left becomes one of the plan's checkpoints."""
        request = checkpoint_pb2.RestoreCheckpointRequest(
            request_id=request_id or new_id(),
            workspace=self.ref,
            checkpoint_id=checkpoint_id,
            plan_id=self._session.plan_id if listed else "",
            kept_resources=kept,
        )
        return self._session.call(self._checkpoints.RestoreCheckpoint, request)

    def merge(
        self, before: str, after: str, *, hidden: bool = False, dry_run: bool = False, mark: bool = False
    ) -> MergeCheckpointsResponse:
        request = checkpoint_pb2.MergeCheckpointsRequest(
            request_id=new_id(),
            workspace=self.ref,
            from_checkpoint_id=before,
            to_checkpoint_id=after,
            include_hidden=hidden,
            dry_run=dry_run,
            mark_conflicts=mark,
        )
        return self._session.call(self._checkpoints.MergeCheckpoints, request)

    def _open_somewhere(self, request: OpenWorkspaceRequest, referrals: int) -> OpenWorkspaceResponse:
        request.workspace.CopyFrom(self.ref)
        try:
            opened = self._session.call(self._session.downstream.workspaces(self.ref.replica).OpenWorkspace, request)
        except TakebackError as error:
            if not (referrals and error.reason in NO_PLACE and "replica" in error.metadata):
                raise
            self.ref.replica = error.metadata["replica"]
            return self._open_somewhere(request, referrals - 1)
        return opened


class Workspace(Space):
    """The plan's own. It has the plan's id."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, session.plan_id, session.work.replica)
        # Whoever had it before may have rebuilt it, and died before recording that.
        self._suspect = session.resumed and bool(session.work.replica)

    def ready(self) -> None:
        """Makes sure that it exists, and holds the plan's position. Normally there is nothing to do.

        Raises `WaitingError` if that would take restoring a real folder.
        """
        if not self._session.work.first_checkpoint_id:
            self._make()
        elif self._suspect or self._session.work.dirty:
            self._recover()
        self._suspect = False

    def may_recover_from(self, error: TakebackError) -> bool:
        """Notes a failure, and says whether starting over on a reopened workspace could get past it."""
        unreachable = is_sandbox_away(error)
        if error.reason not in LOST and not (unreachable and self.ref.replica):
            return False
        if unreachable or error.reason == Reason.WORKSPACE_LOST:
            self.ref.replica = ""
        self.distrust()
        return True

    def distrust(self) -> None:
        """Has the next `ready` ask the sandbox service whether the workspace is whole."""
        self._suspect = True

    def put_back(self) -> None:
        """Discards whatever has happened in it since the plan's position."""
        # In place, what is discarded may include people's own edits, so it stays within reach.
        is_in_place = bool(self._session.plan.in_place)
        restored = self._restore_anyway(self._session.work.position.checkpoint_id, listed=is_in_place)
        if is_in_place:
            with self._session.edit() as edit:
                edit.mark(edit.work.position.but(checkpoint_id=restored.saved_checkpoint_id), saved=True)
                edit.warn(restored.warnings)

    def go_to(self, checkpoint_id: str) -> RestoreCheckpointResponse:
        """The restore that a person asked for. A successor repeats it, and so learns what was saved."""
        session, work = self._session, self._session.work
        assert work.intent is not None
        if session.plan.in_place and session.resumed:
            found = self.snapshot(checkpoint_pb2.CHECKPOINT_TYPE_BEFORE_ROLLBACK).checkpoint
            in_place.protect_later_edits(session, found.checkpoint_id, checkpoint_id)
        request_id = f"{session.plan_id}-{work.intent.number}-{work.generation}"
        try:
            restored = self.restore(checkpoint_id, listed=True, request_id=request_id)
        except TakebackError as error:
            if error.reason != Reason.PATH_UNREADABLE or session.plan.in_place:
                raise
            restored = self._leave_unreadable_state(checkpoint_id)
        if work.dirty:
            # That may have been the answer to an earlier try, from before the workspace's copies were put back.
            self.restore(checkpoint_id, listed=False, kept=session.plan.in_place)
        return restored

    def _leave_unreadable_state(self, checkpoint_id: str) -> RestoreCheckpointResponse:
        """Nothing is lost by that: a private workspace holds only the plan's position, which is a checkpoint."""
        left = self._session.work.position.checkpoint_id
        self.open(reset=True)
        self.restore(checkpoint_id, listed=False)
        paths, count = self._session.downstream.changed_paths(left, checkpoint_id)
        return RestoreCheckpointResponse(
            checkpoint_id=checkpoint_id, saved_checkpoint_id=left, changed_paths=paths, changed_path_count=count
        )

    def may_be_half_restored(self) -> bool:
        """Asks the sandbox service, after a restore has failed."""
        try:
            return self.open(rebuild=True).restore_pending
        except TakebackError:
            return True

    @contextmanager
    def scratch(self) -> Iterator[Space]:
        """A throwaway workspace on the resources as they are now. It is on record until it is closed."""
        self.close_scratch()
        scratch = Space(self._session, new_id(), self.ref.replica)
        self._record_scratch(scratch)
        try:
            scratch.open(scratch=True)
            self._record_scratch(scratch)
            yield scratch
        finally:
            try:
                scratch.close()
            except TakebackError as error:
                log.warning("Plan %s will close its scratch workspace later: %s", self._session.plan_id, error)
            else:
                self._record_scratch(None)

    def close_scratch(self) -> None:
        if left := self._session.work.scratch:
            Space(self._session, left.workspace_id, left.replica).close()

    def _record_scratch(self, space: Space | None) -> None:
        with self._session.edit() as edit:
            edit.work.scratch = (
                Scratch(workspace_id=space.ref.workspace_id, replica=space.ref.replica) if space else None
            )

    def _make(self) -> None:
        self._require_turn()
        if not self._session.work.line_time:
            self._session.report("Making the workspace.")
        opened = self.open()
        with self._placing(opened):
            pass
        base = self.snapshot_as_base()
        fault_point("plan.checkpoint.base_taken")
        with self._session.edit() as edit:
            edit.work.first_checkpoint_id = base.checkpoint_id
            edit.move(edit.work.position.but(base=base))
            edit.reach(base.checkpoint_id)
        fault_point("plan.checkpoint.base_recorded")

    def _recover(self) -> None:
        self._require_turn()
        work = self._session.work
        opened = self.open(rebuild=True)
        fault_point("plan.workspace.reopened")
        # Another replica may hold an old copy from before the workspace moved.
        if not (work.dirty or opened.restore_pending or self.ref.replica != work.replica):
            return
        if self._session.plan.in_place:
            self._recover_in_place(opened)
            return
        with self._placing(opened) as edit:
            edit.work.dirty = True
            edit.work.generation += 1
        fault_point("plan.workspace.marked_dirty")
        self.put_back()
        fault_point("plan.workspace.put_back")
        with self._session.edit() as edit:
            edit.work.dirty = False

    def _recover_in_place(self, opened: OpenWorkspaceResponse) -> None:
        with self._placing(opened) as edit:
            edit.work.dirty = True
        plan = self._session.plan
        self._restore_anyway(plan.work.position.checkpoint_id, listed=False, kept=plan.in_place)
        fault_point("plan.workspace.copies_put_back")
        # A person has asked for the first to be restored, and the second only needs its outcome.
        if not isinstance(plan.work.intent, Rollback | Correct | Cancel) and not plan.apply_id:
            found = self.snapshot(checkpoint_pb2.CHECKPOINT_TYPE_MANUAL, note="As found after an interruption.")
            in_place.compare(self._session, found.checkpoint.checkpoint_id)

    def _restore_anyway(
        self, checkpoint_id: str, *, listed: bool, kept: Sequence[str] = ()
    ) -> RestoreCheckpointResponse:
        """Starts from a new workspace if the state that is left cannot be captured."""
        try:
            return self.restore(checkpoint_id, listed=listed, kept=kept)
        except TakebackError as error:
            if error.reason not in UNCAPTURABLE:
                raise
        self.open(reset=True)
        return self.restore(checkpoint_id, listed=listed, kept=kept)

    def _require_turn(self) -> None:
        # A workspace in place never yields its room, so those in line may be waiting for this very plan to end.
        if not (self.ref.replica or self._session.plan.in_place):
            queueing.require_turn(self._session)

    @contextmanager
    def _placing(self, opened: OpenWorkspaceResponse) -> Iterator[Edit]:
        was_in_line = bool(self._session.work.line_time)
        try:
            with self._session.edit() as edit:
                edit.work.replica, edit.work.line_time = self.ref.replica, 0
                edit.view.unconfined |= opened.unconfined
                edit.warn(warning for each in opened.sandboxes for warning in each.warnings)
                del edit.view.sandboxes[:]
                edit.view.sandboxes.extend(
                    PlanSandbox(resource=each.resource, strategy=each.strategy, in_place=each.in_place)
                    for each in opened.sandboxes
                )
                yield edit
        except SupersededError:
            # A cancel may have closed the workspace before it was made.
            plan = self._session.store.read(self._session.plan_id)
            if plan.view.state == PLAN_STATE_CANCELLED:
                self.ref.epoch = plan.epoch
                self.close()
            raise
        if was_in_line:
            queueing.call_next(self._session.store)
