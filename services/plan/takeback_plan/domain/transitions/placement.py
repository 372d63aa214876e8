"""Where a plan's workspace is, and whether it can be trusted to hold the plan's position."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import EVENT_TYPE_PROGRESS
from takeback.plan.v1.plan_pb2 import PlanSandbox
from takeback.sandbox.v1.workspace_pb2 import OpenWorkspaceResponse
from takeback_plan.domain.records import PlanDraft
from takeback_plan.domain.state import ScratchWorkspace
from takeback_plan.domain.transitions import claims, events, head

_PAUSE_SECONDS = 0.25
_MAX_PAUSE_SECONDS = 30


def record_opened(plan: PlanDraft, opened: OpenWorkspaceResponse) -> None:
    plan.executor.replica = opened.workspace.replica
    plan.executor.queued_since = 0
    if opened.unconfined:
        plan.public.unconfined = True
    del plan.public.sandboxes[:]
    for sandbox in opened.sandboxes:
        events.warn(plan, sandbox.warnings)
        plan.public.sandboxes.append(
            PlanSandbox(
                resource=sandbox.resource,
                strategy=sandbox.strategy,
                in_place=sandbox.in_place,
                environment=sandbox.environment,
                shown=sandbox.shown,
                image=sandbox.image if sandbox.HasField("image") else None,
            )
        )
    head.show_seed_times(plan)


def record_reopened_for_restore(plan: PlanDraft, opened: OpenWorkspaceResponse) -> None:
    record_opened(plan, opened)
    mark_dirty(plan)
    plan.executor.generation += 1


def record_reopened_for_comparison(plan: PlanDraft, opened: OpenWorkspaceResponse) -> None:
    record_opened(plan, opened)
    mark_dirty(plan)


def mark_dirty(plan: PlanDraft) -> None:
    plan.executor.dirty = True


def mark_clean(plan: PlanDraft) -> None:
    plan.executor.dirty = False


def record_scratch(plan: PlanDraft, scratch: ScratchWorkspace | None) -> None:
    plan.executor.scratch = scratch


def wait_for_capacity(plan: PlanDraft, since: int, plans_ahead: int) -> None:
    """Frees the worker while no sandbox replica has room. The further back the plan is, the less often it looks."""
    if not plan.executor.queued_since:
        plan.executor.queued_since = since
        events.emit(plan, EVENT_TYPE_PROGRESS, "Queued until a sandbox replica has room.")
    plan.executor.replica = ""
    if plan.executor.first_checkpoint_id:
        mark_dirty(plan)
    claims.release(plan, min((plans_ahead + 1) * _PAUSE_SECONDS, _MAX_PAUSE_SECONDS))
