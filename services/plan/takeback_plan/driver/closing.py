"""Gives up what a plan still holds once it has ended: its workspaces, and its checkpoints' pins."""

from __future__ import annotations

from contextlib import suppress

from takeback.checkpoint.v1.retention_pb2 import ReleasePlanRequest
from takeback.plan.v1.plan_pb2 import PHASE_STRATEGIZE
from takeback_plan.domain.records import PlanRecord
from takeback_plan.domain.transitions import events, lifecycle
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import WorkspaceClient
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_shared.errors import AbortedError, DataLossError, NotFoundError
from takeback_shared.faults import fault_point
from takeback_shared.ids import is_id, new_id


def close(lease: PlanLease, workspace: PlanWorkspace) -> None:
    if _may_have_a_workspace(lease.plan):
        # The workspace goes first, which ends a cancelled command. The pins go even if its replica is away.
        try:
            workspace.close()
            workspace.close_scratch()
        finally:
            _record_apply(lease)
            request = ReleasePlanRequest(request_id=new_id(), plan_id=lease.plan_id)
            lease.call(lease.clients.retention.ReleasePlan, request)
    fault_point("plan.close.released")
    with lease.transaction() as tx:
        lifecycle.finish_closing(tx.plan)
    fault_point("plan.close.recorded")


def free_folders_of(lease: PlanLease, other_plan_id: str) -> bool:
    """Closes the workspace of another plan that is in the way, if that plan has ended. Returns whether it has."""
    # Someone who uses the sandbox service directly can give a workspace any label.
    if not is_id(other_plan_id):
        return False
    try:
        other = lease.store.read(other_plan_id)
    except NotFoundError:
        return False
    if not other.ended:
        return False
    workspace = WorkspaceClient(lease, other.plan_id, other.executor.replica)
    workspace.ref.epoch = other.epoch
    with suppress(AbortedError):  # Its own worker has come, with a higher epoch.
        workspace.close()
    return True


def _may_have_a_workspace(plan: PlanRecord) -> bool:
    return plan.public.phase != PHASE_STRATEGIZE or bool(plan.executor.replica or plan.executor.first_checkpoint_id)


def _record_apply(lease: PlanLease) -> None:
    """It reads the plan's checkpoints, so they stay pinned until it is done, or can never be."""
    for receipt in lease.plan.receipts:
        try:
            lease.clients.record_apply(lease.plan.public, receipt)
        except (NotFoundError, DataLossError) as error:
            warning = f"What Apply wrote could not be recorded, so the plan cannot be reverted: {error}"
            with lease.transaction() as tx:
                events.warn(tx.plan, [warning])
