"""What a plan knows and says of an Apply in phases that has stopped part way. Nothing takes those phases back."""

from __future__ import annotations

from takeback.type.v1.workspace_pb2 import PhaseProgress, Receipt
from takeback_plan.domain.records import PlanDraft, PlanRecord
from takeback_plan.domain.transitions import events

_WARNING = "An Apply in phases has committed"


def record(plan: PlanDraft, progress: PhaseProgress) -> None:
    """`progress` is from the sandbox service's answer to an Apply that has no receipt. It may be empty."""
    if progress.count:
        plan.public.apply_phases.CopyFrom(progress)
        doubt = ", and perhaps all or part of the next," if progress.next_in_doubt else ""
        warning = (
            f"{_WARNING} {progress.committed:,} of {progress.count:,} phases{doubt} to the database. "
            "That stays written: no undo, rollback or cancel takes it back."
        )
        events.drop_warnings(plan, _WARNING)
        events.warn(plan, [warning])
    elif plan.public.HasField("apply_phases") and not plan.public.apply_phases.committed:
        _forget(plan)  # The one that was in doubt has left nothing.


def record_written(plan: PlanDraft, receipt: Receipt) -> None:
    if any(delivery.resource in plan.rehearsals for delivery in receipt.deliveries):
        _forget(plan)


def start_over(plan: PlanDraft) -> None:
    """A new copy holds what was committed, and the steps make new phases on it."""
    plan.public.ClearField("apply_phases")


def warnings(plan: PlanRecord) -> list[str]:
    """The one that says what stays written, if anything does."""
    return [each for each in plan.public.warnings if each.startswith(_WARNING)]


def _forget(plan: PlanDraft) -> None:
    plan.public.ClearField("apply_phases")
    events.drop_warnings(plan, _WARNING)
