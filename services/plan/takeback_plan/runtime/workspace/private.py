"""Restores a workspace that is the plan's alone. It holds nothing but the plan's position, so nothing can be lost."""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import RestoreCheckpointResponse
from takeback.sandbox.v1.workspace_pb2 import OpenWorkspaceResponse
from takeback_plan.domain.intents import Rollback
from takeback_plan.domain.transitions import placement
from takeback_plan.runtime import capacity
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import WorkspaceClient
from takeback_plan.runtime.workspace.opening import commit_opening
from takeback_plan.runtime.workspace.processes import kill_later_processes
from takeback_shared.errors import TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason


class PrivateRestorer:
    def __init__(self, lease: PlanLease, workspace: WorkspaceClient) -> None:
        self._lease = lease
        self._workspace = workspace

    def require_room(self) -> None:
        if not self._workspace.ref.replica:
            capacity.require_turn(self._lease)

    def recover(self, opened: OpenWorkspaceResponse) -> None:
        is_new_place = opened.restore_pending or self._workspace.ref.replica != self._lease.plan.executor.replica
        commit_opening(self._lease, self._workspace, opened, placement.record_reopened_for_restore)
        fault_point("plan.workspace.marked_dirty")
        self._restore_position(with_conversation=is_new_place)
        fault_point("plan.workspace.put_back")
        with self._lease.transaction() as tx:
            placement.mark_clean(tx.plan)

    def discard_changes(self) -> None:
        self._restore_position(with_conversation=False)

    def restore_as_asked(self, checkpoint_id: str, request_id: str) -> RestoreCheckpointResponse:
        # A correction keeps later work or does it again, so only a rollback takes a conversation back.
        is_rollback = isinstance(self._lease.plan.executor.intent, Rollback)
        try:
            return self._workspace.restore(
                checkpoint_id, listed=True, request_id=request_id, with_conversation=is_rollback
            )
        except TakebackError as error:
            if error.reason not in (Reason.PATH_UNREADABLE, Reason.REHEARSAL_FAILED):
                raise
        # The state that is left cannot be captured. The plan's position stands for it.
        left = self._lease.plan.position.checkpoint_id
        self._workspace.open(reset=True)
        self._workspace.restore(checkpoint_id, listed=False, with_conversation=True)
        paths, count = self._lease.clients.changed_paths(left, checkpoint_id)
        return RestoreCheckpointResponse(
            checkpoint_id=checkpoint_id, saved_checkpoint_id=left, changed_paths=paths, changed_path_count=count
        )

    def may_have_half_restored_a_real_folder(self) -> bool:
        return False

    def _restore_position(self, *, with_conversation: bool) -> None:
        position = self._lease.plan.position
        self._workspace.restore_or_reset(position.checkpoint_id, listed=False, with_conversation=with_conversation)
        kill_later_processes(self._lease, self._workspace, position)
