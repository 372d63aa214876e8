"""Which worker has a plan. Each change of hands raises the epoch, which shuts the last holder out."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import EVENT_TYPE_PROGRESS
from takeback.plan.v1.plan_pb2 import PLAN_STATE_PROCESSING, PLAN_STATE_QUEUED
from takeback_plan.domain.records import PlanDraft
from takeback_plan.domain.transitions import events


def claim(plan: PlanDraft) -> None:
    plan.epoch += 1
    plan.due_in = None
    if plan.busy:
        plan.public.state = PLAN_STATE_PROCESSING


def release(plan: PlanDraft, due_in: float = 0) -> None:
    """Takes the plan from the worker that has it, if any. Any worker may claim it after so many seconds."""
    plan.epoch += 1
    plan.due_in = due_in
    if plan.busy:
        plan.public.state = PLAN_STATE_QUEUED


def leave_unclaimed(plan: PlanDraft) -> None:
    """For a change that no worker makes. Saving a queued plan would otherwise count as a worker's renewal."""
    if plan.public.state == PLAN_STATE_QUEUED:
        release(plan)


def note_waiting_for_place(plan: PlanDraft, namespace: str, running_steps: int | None) -> None:
    message = f"Queued: namespace {namespace} is at its quota of running steps, which is {running_steps}."
    events.emit(plan, EVENT_TYPE_PROGRESS, message)


def continue_trace(plan: PlanDraft, traceparent: str) -> None:
    plan.executor.trace = traceparent
