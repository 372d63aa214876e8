"""A plan's base once parts of the plan are applied. It holds those parts from then on, wherever the head goes.

Positions are stored with the base of their time, so each is moved up when the plan returns to it.
"""

from __future__ import annotations

from takeback_plan.domain.position import Base
from takeback_plan.domain.records import PlanRecord
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason

MAX_PARTS = 1000


def last_apply_id(plan: PlanRecord) -> str:
    parts = plan.executor.applied_parts
    return parts[-1].base.last_apply_id if parts else ""


def moved_up(plan: PlanRecord, base: Base) -> Base:
    """With the parts that were applied onto it, and onto the result of those."""
    for part in plan.executor.applied_parts:
        if part.onto_checkpoint_id and part.onto_checkpoint_id == base.checkpoint_id:
            base = part.base
    return base


def holds_every_part(plan: PlanRecord, base: Base) -> bool:
    return not plan.executor.applied_parts or moved_up(plan, base).last_apply_id == last_apply_id(plan)


def require_base(plan: PlanRecord, base: Base) -> Base:
    """Returns the base that the plan has if it goes to a position that was stored with this one."""
    if not holds_every_part(plan, base):
        raise FailedPreconditionError(
            Reason.BEFORE_PARTIAL_APPLY,
            "The plan cannot go back that far: a part of it has been applied since, with statements or on the other "
            f"side of a rebase. Undo a decision, or run `takeback plan fork {short_id(plan.plan_id)} CHECKPOINT`.",
        )
    return moved_up(plan, base)
