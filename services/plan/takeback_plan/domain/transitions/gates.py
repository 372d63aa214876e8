"""A plan's phases (strategize, execute, apply), and the gates between them."""

from __future__ import annotations

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.history_pb2 import EVENT_TYPE_GATE_PASSED
from takeback.plan.v1.profile_pb2 import GATE_APPLY, GATE_EXECUTE, GATE_STRATEGIZE, Gate
from takeback_plan.domain.intents import Apply
from takeback_plan.domain.profiles import asks, gate_name
from takeback_plan.domain.records import PlanDraft
from takeback_plan.domain.transitions import events, lifecycle
from takeback_shared.ids import short_id


def pass_gate(plan: PlanDraft, gate: Gate.ValueType, who: str = "") -> None:
    """Records who let the plan through: by default, the caller."""
    events.emit(plan, EVENT_TYPE_GATE_PASSED, f"{who or plan.by} passed the {gate_name(gate)} gate.", gate=gate)
    if gate not in plan.executor.gates_passed:
        plan.executor.gates_passed.append(gate)


def pass_opening_gates(plan: PlanDraft) -> None:
    """For a plan that a person makes in order to work on it at once."""
    pass_gate(plan, GATE_STRATEGIZE)
    pass_gate(plan, GATE_EXECUTE)


def reach_strategize_gate(plan: PlanDraft) -> None:
    if not _profile_passes(plan, GATE_STRATEGIZE):
        message = f"The strategize gate asks: `takeback plan execute {short_id(plan.plan_id)}`."
        lifecycle.wait(plan, plan_pb2.WAIT_REASON_GATE, message, gate=GATE_STRATEGIZE)


def reach_execute_gate(plan: PlanDraft) -> None:
    if GATE_EXECUTE in plan.executor.gates_passed or _profile_passes(plan, GATE_EXECUTE):
        plan.public.phase = plan_pb2.PHASE_EXECUTE
        return
    message = f"The strategy is recorded, and the execute gate asks: `takeback plan execute {short_id(plan.plan_id)}`."
    lifecycle.settle(plan, plan_pb2.PLAN_STATE_COMPLETE, message)


def close_execute_gate(plan: PlanDraft) -> None:
    if GATE_EXECUTE in plan.executor.gates_passed:
        plan.executor.gates_passed.remove(GATE_EXECUTE)


def reach_apply_gate(plan: PlanDraft, *, hold_apply: bool) -> None:
    if not hold_apply and _profile_passes(plan, GATE_APPLY):
        by = f"profile {plan.public.automation_profile.name}"
        plan.public.phase = plan_pb2.PHASE_APPLY
        plan.executor.intent = Apply(number=plan.public.last_event_number, by=by)
        return
    message = f"Ready for review: `takeback plan diff {short_id(plan.plan_id)}`."
    lifecycle.settle(plan, plan_pb2.PLAN_STATE_COMPLETE, message)


def align_phase(plan: PlanDraft) -> None:
    """After a move of the head. A model reads before it has a strategy, so the head can be back in that phase."""
    if plan.position.has_strategy and GATE_EXECUTE in plan.executor.gates_passed:
        plan.public.phase = plan_pb2.PHASE_EXECUTE
    else:
        plan.public.phase = plan_pb2.PHASE_STRATEGIZE


def _profile_passes(plan: PlanDraft, gate: Gate.ValueType) -> bool:
    if asks(plan.profile, gate, plan.position.confidence):
        return False
    pass_gate(plan, gate, f"Profile {plan.public.automation_profile.name}")
    return True
