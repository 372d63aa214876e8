"""Records on the plan that its workspace was opened."""

from __future__ import annotations

from collections.abc import Callable

from takeback.plan.v1.plan_pb2 import PLAN_STATE_CANCELLED
from takeback.sandbox.v1.workspace_pb2 import OpenWorkspaceResponse
from takeback_plan.domain.records import PlanDraft
from takeback_plan.runtime import capacity
from takeback_plan.runtime.lease import PlanLease, SupersededError
from takeback_plan.runtime.workspace.client import WorkspaceClient


def commit_opening(
    lease: PlanLease,
    workspace: WorkspaceClient,
    opened: OpenWorkspaceResponse,
    transition: Callable[[PlanDraft, OpenWorkspaceResponse], None],
) -> None:
    was_queued = bool(lease.plan.executor.queued_since)
    try:
        with lease.transaction() as tx:
            transition(tx.plan, opened)
    except SupersededError:
        # A cancel may have closed the workspace before it was made.
        plan = lease.store.read(lease.plan_id)
        if plan.public.state == PLAN_STATE_CANCELLED:
            workspace.ref.epoch = plan.epoch
            workspace.close()
        raise
    if was_queued:
        capacity.wake_next(lease.store)
