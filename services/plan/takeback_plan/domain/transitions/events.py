"""What a plan tells its readers: numbered events, and warnings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from takeback.plan.v1.history_pb2 import Event, EventType
from takeback_plan.domain.records import PlanDraft

OUTSIDE_CHANGE_WARNING = "A change that processes made between steps"
LOST_PROCESS_WARNING = "A process is gone"
NEEDS_PHASES_WARNING = "The profile does not apply this plan"
REBASE_WARNING = "Since the rebase"


def emit(plan: PlanDraft, kind: EventType.ValueType, message: str, *, actor: str | None = None, **fields: Any) -> Event:
    plan.public.last_event_number += 1
    event = Event(
        plan_id=plan.plan_id,
        number=plan.public.last_event_number,
        type=kind,
        message=message,
        actor=plan.by if actor is None else actor,
        **fields,
    )
    plan.events.append(event)
    return event


def stamp(plan: PlanDraft, microseconds: int) -> None:
    """The last change before a save. Each event gets the phase and the state that the whole transaction leads to."""
    plan.public.update_time.FromMicroseconds(microseconds)
    for event in plan.events:
        event.create_time.FromMicroseconds(microseconds)
        event.phase = plan.public.phase
        event.state = plan.public.state


def warn(plan: PlanDraft, warnings: Iterable[str]) -> None:
    for warning in warnings:
        if warning not in plan.public.warnings:
            plan.public.warnings.append(warning)


def warn_of_outside_change(plan: PlanDraft, warning: str) -> None:
    """It takes the place of an earlier one, since they can come without end."""
    drop_warnings(plan, OUTSIDE_CHANGE_WARNING)
    warn(plan, [warning])


def drop_passing_warnings(plan: PlanDraft) -> None:
    """These are news for the command that met them, and the plan's events keep them."""
    drop_warnings(plan, OUTSIDE_CHANGE_WARNING, LOST_PROCESS_WARNING, NEEDS_PHASES_WARNING)


def drop_warnings(plan: PlanDraft, *starts: str) -> None:
    plan.public.warnings[:] = [each for each in plan.public.warnings if not each.startswith(starts)]
