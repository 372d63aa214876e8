"""A cancel. It ends a plan at once, unless a real folder has to get its first state back."""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import RestoreCheckpointResponse
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import PLAN_STATE_CANCELLED
from takeback_plan.domain.intents import Cancel
from takeback_plan.domain.records import PlanDraft
from takeback_plan.domain.transitions import apply_phases, claims, commands, events, head, lifecycle
from takeback_shared.errors import AbortedError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason


def start(plan: PlanDraft) -> Event:
    if plan.executor.intent:
        overtaken = AbortedError(Reason.PLAN_CANCELLED, "The plan was cancelled meanwhile. Start a new one.")
        commands.finish_intent(plan, overtaken)
    if plan.busy:
        plan.executor.dirty = True
    if plan.in_place and plan.executor.first_checkpoint_id:
        event = lifecycle.queue(plan, "Cancelling.")
        plan.executor.intent = Cancel(number=event.number, by=plan.by)
        return event
    if plan.public.partial_receipts:
        revert = f"takeback plan revert {short_id(plan.plan_id)}"
        events.warn(plan, [f"What was applied of this plan stays written. `{revert}` takes that back."])
    event = lifecycle.end(
        plan, PLAN_STATE_CANCELLED, " ".join(["The plan is cancelled.", *apply_phases.warnings(plan)])
    )
    claims.release(plan)
    return event


def finish_in_place(plan: PlanDraft, restored: RestoreCheckpointResponse) -> None:
    head.record_saved_state(plan, restored.saved_checkpoint_id)
    plan.executor.intent = None
    plan.executor.question = None
    events.warn(plan, restored.warnings)
    how = f"restored. {' '.join(restored.warnings)}" if restored.warnings else "as it was."
    message = " ".join([f"The plan is cancelled, and its folder is {how}", *apply_phases.warnings(plan)])
    lifecycle.end(plan, PLAN_STATE_CANCELLED, message)
