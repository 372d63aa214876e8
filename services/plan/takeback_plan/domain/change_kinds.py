"""What a saved change to a plan means for those who wait on it."""

from __future__ import annotations

from enum import StrEnum

from takeback_plan.domain.records import PlanDraft


class ChangeKind(StrEnum):
    """Replicas send these to each other.

    Release 0.1.0 stops listening at any other kind, or at a fourth word. Send those on another channel.
    """

    CHANGED = "changed"
    SETTLED = "settled"
    QUEUED = "queued"


def kind_of_change(plan: PlanDraft) -> ChangeKind:
    if plan.due_in == 0:
        return ChangeKind.QUEUED
    if plan.settled:
        return ChangeKind.SETTLED
    return ChangeKind.CHANGED
