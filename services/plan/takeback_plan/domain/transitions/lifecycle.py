"""A plan's state: queued for a worker, at rest in one of several ways, or ended."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback.plan.v1.history_pb2 import EVENT_TYPE_STATE_CHANGED, Event, EventType
from takeback.plan.v1.plan_pb2 import Failure, Plan, PlanState, WaitingFor, WaitReason
from takeback.type.v1.change_pb2 import Conflict
from takeback_plan.domain.records import PlanDraft, PlanRecord
from takeback_plan.domain.transitions import claims, events
from takeback_shared.ids import short_id

_MAX_CLOSE_PAUSE_SECONDS = 600


def queue(plan: PlanDraft, message: str, kind: EventType.ValueType = EVENT_TYPE_STATE_CHANGED, **fields: Any) -> Event:
    """Gives the plan work for a worker. A caller waits for it to settle after the event that is returned."""
    _enter(plan, plan_pb2.PLAN_STATE_QUEUED)
    claims.release(plan)
    events.drop_passing_warnings(plan)
    return events.emit(plan, kind, message, **fields)


def settle(plan: PlanDraft, state: PlanState.ValueType, message: str, conflicts: Sequence[Conflict] = ()) -> Event:
    """Brings the plan to rest. Unless `conflicts` are given, it shows those that its own merges have left."""
    _enter(plan, state)
    plan.due_in = None
    plan.executor.queued_since = 0
    plan.public.conflicts.extend(conflicts or _unresolved_conflicts(plan))
    event = events.emit(plan, EVENT_TYPE_STATE_CHANGED, message)
    plan.executor.settled_at = event.number
    return event


def wait(plan: PlanDraft, reason: WaitReason.ValueType, message: str, **fields: Any) -> None:
    settle(plan, plan_pb2.PLAN_STATE_WAITING, message)
    plan.public.waiting_for.CopyFrom(WaitingFor(reason=reason, **fields))


def wait_for_input(plan: PlanDraft) -> None:
    wait(plan, plan_pb2.WAIT_REASON_INPUT, "Ready for a step.")


def wait_after_move(plan: PlanDraft) -> None:
    """After a rollback or a fork, a plan does not set off on its own."""
    if plan.public.actor == ACTOR_TYPE_EXTERNAL:
        wait_for_input(plan)
    else:
        message = f"Go on with `takeback plan execute {short_id(plan.plan_id)}`."
        wait(plan, plan_pb2.WAIT_REASON_ROLLED_BACK, message)


def fail(plan: PlanDraft, failure: Failure, conflicts: Sequence[Conflict] = ()) -> None:
    settle(plan, plan_pb2.PLAN_STATE_ERRORED, failure.message, conflicts)
    plan.public.error.CopyFrom(failure)
    plan.public.apply_in_doubt = bool(plan.apply_id)


def end(plan: PlanDraft, state: PlanState.ValueType, message: str) -> Event:
    """Makes the plan final. Its workspace and pins are given up afterwards, however many tries that takes."""
    plan.executor.closing = True
    return settle(plan, state, message)


def finish_closing(plan: PlanDraft) -> None:
    plan.executor.closing = False
    plan.executor.scratch = None


def postpone_closing(plan: PlanDraft, *, disk_full: bool) -> None:
    if disk_full:
        # Closing frees space, so a full disk does not make it try less often.
        plan.executor.close_failures = 1
    else:
        plan.executor.close_failures += 1
    claims.release(plan, min(2**plan.executor.close_failures, _MAX_CLOSE_PAUSE_SECONDS))


def saved_status(plan: PlanRecord) -> bytes:
    """How a settled plan stands, for `return_to`."""
    public = plan.public
    status = Plan(phase=public.phase, state=public.state, conflicts=public.conflicts)
    if public.HasField("waiting_for"):
        status.waiting_for.CopyFrom(public.waiting_for)
    if public.HasField("error"):
        status.error.CopyFrom(public.error)
    return status.SerializeToString()


def return_to(plan: PlanDraft, status: bytes, message: str) -> None:
    earlier = Plan.FromString(status)
    plan.public.phase = earlier.phase
    was_constrained = earlier.state == plan_pb2.PLAN_STATE_CONSTRAINED
    settle(plan, earlier.state, message, earlier.conflicts if was_constrained else ())
    earlier.ClearField("conflicts")
    plan.public.MergeFrom(earlier)


def _enter(plan: PlanDraft, state: PlanState.ValueType) -> None:
    plan.public.state = state
    plan.public.ClearField("waiting_for")
    plan.public.ClearField("apply_in_doubt")
    plan.public.ClearField("error")
    plan.public.ClearField("conflicts")


def _unresolved_conflicts(plan: PlanRecord) -> list[Conflict]:
    return [each.to_message() for each in plan.position.conflicts if each.status != "resolved" and not each.ignored]
