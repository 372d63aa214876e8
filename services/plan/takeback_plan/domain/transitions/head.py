"""Moves of a plan's position, and the restore points that it can be rolled back to."""

from __future__ import annotations

from typing import Any

from takeback.checkpoint.v1.checkpoint_pb2 import RestoreCheckpointResponse
from takeback.plan.v1.plan_pb2 import PHASE_APPLY, PHASE_EXECUTE
from takeback_plan.domain.applied_parts import require_base
from takeback_plan.domain.position import Base, Position
from takeback_plan.domain.records import PlanDraft, RestorePoint
from takeback_plan.domain.transitions import events, gates


def set_position(plan: PlanDraft, position: Position) -> None:
    if plan.executor.applied_parts:
        position = position.replace(base=require_base(plan, position.base))
    if position.base.seed_times != plan.position.base.seed_times:
        events.drop_warnings(plan, events.REBASE_WARNING)
    plan.executor.position = position
    plan.public.head_run_id = position.run_id
    plan.public.head_checkpoint_id = position.checkpoint_id
    plan.public.base_checkpoint_id = position.base.checkpoint_id
    plan.public.guidance = position.guidance
    plan.public.summary = position.summary
    show_seed_times(plan)


def show_seed_times(plan: PlanDraft) -> None:
    seed_times = plan.position.base.seed_times
    for sandbox in plan.public.sandboxes:
        if sandbox.resource in seed_times:
            sandbox.seed_time.FromMicroseconds(seed_times[sandbox.resource])


def update_position(plan: PlanDraft, **changes: Any) -> None:
    set_position(plan, plan.position.replace(**changes))


def add_restore_point(plan: PlanDraft, position: Position, *, saved: bool = False) -> None:
    plan.restore_points[position.checkpoint_id] = RestorePoint(position, saved)


def record_checkpoint(plan: PlanDraft, checkpoint_id: str) -> None:
    """Records a new checkpoint of the present position."""
    update_position(plan, checkpoint_id=checkpoint_id)
    add_restore_point(plan, plan.position)


def record_first_checkpoint(plan: PlanDraft, base: Base) -> None:
    plan.executor.first_checkpoint_id = base.checkpoint_id
    update_position(plan, base=base)
    record_checkpoint(plan, base.checkpoint_id)


def record_saved_state(plan: PlanDraft, checkpoint_id: str) -> None:
    """Keeps within reach a state of the workspace that is not the plan's position."""
    add_restore_point(plan, plan.position.replace(checkpoint_id=checkpoint_id), saved=True)


def record_restore(plan: PlanDraft, restored: RestoreCheckpointResponse) -> None:
    """For a restore that a person asked for. It comes before the move, so that the state it saved is the old head's."""
    if restored.saved_checkpoint_id:
        record_saved_state(plan, restored.saved_checkpoint_id)
        plan.executor.dirty = False
        plan.executor.question = None
    events.warn(plan, restored.warnings)


def begin_attempt_at(plan: PlanDraft, position: Position) -> None:
    """For a rollback, or a correction that replaces a decision. No process that has ended comes back."""
    still_running = tuple(run_id for run_id in position.running if run_id in plan.position.running)
    set_position(plan, position.replace(running=still_running))
    gates.align_phase(plan)
    plan.executor.retry_head = False
    plan.public.attempt += 1


def begin_attempt_at_head(plan: PlanDraft) -> None:
    """For a correction that is appended."""
    if plan.public.phase == PHASE_APPLY:
        plan.public.phase = PHASE_EXECUTE
    plan.executor.retry_head = False
    plan.public.attempt += 1
