"""Restores a workspace that is the plan's alone. It holds nothing but the plan's position, so nothing can be lost."""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import RestoreCheckpointResponse
from takeback.sandbox.v1.workspace_pb2 import OpenWorkspaceResponse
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
        commit_opening(self._lease, self._workspace, opened, placement.record_reopened_for_restore)
        fault_point("plan.workspace.marked_dirty")
        self.discard_changes()
        fault_point("plan.workspace.put_back")
        with self._lease.transaction() as tx:
            placement.mark_clean(tx.plan)

    def discard_changes(self) -> None:
        self._workspace.restore_or_reset(self._lease.plan.position.checkpoint_id, listed=False)
        kill_later_processes(self._lease, self._workspace, self._lease.plan.position)

    def restore_as_asked(self, checkpoint_id: str, request_id: str) -> RestoreCheckpointResponse:
        try:
            return self._workspace.restore(checkpoint_id, listed=True, request_id=request_id)
        except TakebackError as error:
            if error.reason != Reason.PATH_UNREADABLE:
                raise
        # The state that is left cannot be captured. The plan's position stands for it.
        left = self._lease.plan.position.checkpoint_id
        self._workspace.open(reset=True)
        self._workspace.restore(checkpoint_id, listed=False)
        paths, count = self._lease.clients.changed_paths(left, checkpoint_id)
        return RestoreCheckpointResponse(
            checkpoint_id=checkpoint_id, saved_checkpoint_id=left, changed_paths=paths, changed_path_count=count
        )

    def may_have_half_restored_a_real_folder(self) -> bool:
        return False
