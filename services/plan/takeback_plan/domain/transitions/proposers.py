"""Who has proposed any of a plan's work, where its project has someone else approve and apply that."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable

from takeback_plan.domain.records import PlanDraft
from takeback_shared.errors import PermissionDeniedError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason


def start_counting(plan: PlanDraft) -> None:
    """Whoever makes the plan has chosen its action, profile and rules, and so is its first proposer."""
    plan.executor.proposers = (plan.by,)


def add(plan: PlanDraft, names: Iterable[str]) -> None:
    """Nobody is ever taken off, since a rollback can bring their work back."""
    if plan.executor.proposers:
        plan.executor.proposers = tuple(dict.fromkeys([*plan.executor.proposers, *names]))


def require_someone_else(plan: PlanDraft, verb: str) -> None:
    if _person(plan.by) in map(_person, plan.executor.proposers):
        raise PermissionDeniedError(
            Reason.OWN_PROPOSAL,
            f"{plan.by} made plan {short_id(plan.plan_id)} or proposed some of its work, and its project needs "
            f"independent approval. Ask someone else to {verb}.",
        )


def _person(subject: str) -> str:
    """An issuer may spell one person's name in several ways. Taking two people for one only asks for a third."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", subject).casefold()).strip()
