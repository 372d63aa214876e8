"""What a reviewer should know before approving, beyond the diff. No I/O."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Literal, NamedTuple

from takeback.invariant.v1.verdict_pb2 import OUTCOME_ERRORED, OUTCOME_VIOLATED
from takeback.plan.v1 import decision_pb2 as pb
from takeback.plan.v1.plan_pb2 import PLAN_STATE_PROCESSING, PLAN_STATE_QUEUED
from takeback_client.presentation.hosts import reached_outside
from takeback_client.report.gather import Report
from takeback_shared.contracts import rehearsals
from takeback_shared.text import counted

_TONES = ("bad", "warn")
_MOST_NAMED = 3
_UNSUCCESSFUL = (pb.RUN_STATUS_FAILED, pb.RUN_STATUS_REFUSED, pb.RUN_STATUS_REJECTED, pb.RUN_STATUS_INTERRUPTED)


class Alert(NamedTuple):
    tone: Literal["bad", "warn"]
    text: str
    decisions: Sequence[pb.Decision] = ()


def alerts_for(report: Report) -> list[Alert]:
    """The gravest first."""
    found = [
        *_about_the_plan(report),
        *_about_databases(report),
        *_about_what_is_not_kept(report),
        *_about_decisions(report.decisions, report.review.undone_by),
    ]
    return sorted(found, key=lambda alert: _TONES.index(alert.tone))


def _about_the_plan(report: Report) -> Iterator[Alert]:
    plan = report.plan
    if plan.error.message:
        at_fault = [each for each in report.decisions if each.decision_id == plan.error.decision_id]
        yield Alert("bad", plan.error.message, at_fault)
    if plan.waiting_for.message:
        yield Alert("bad", plan.waiting_for.message)
    if not report.total.is_whole:
        yield Alert("bad", "The total diff is too large to show in full. Read the rest with `takeback plan diff`.")
    if plan.unconfined:
        yield Alert("bad", "Its commands ran unconfined, so they may have changed things that no diff shows.")
    if report.moved or plan.state in (PLAN_STATE_QUEUED, PLAN_STATE_PROCESSING):
        yield Alert("warn", "The plan was still moving when this page was made. Make it again before you approve.")
    for sandbox in plan.sandboxes:
        if sandbox.in_place:
            yield Alert("warn", f"It works on {sandbox.resource} in place: each step changed the real folder.")
    for warning in plan.warnings:
        yield Alert("warn", warning)


def _about_databases(report: Report) -> Iterator[Alert]:
    for resource, outlook in report.total.outlooks.items():
        for warning in outlook.warnings:
            yield Alert("warn", f"On {resource}: {warning}")
        if outlook.losses:
            yield Alert("bad", f"Apply loses or converts data in {resource}. {_first_of(outlook.losses)}.")
        if locks := [rehearsals.describe_lock(lock) for lock in outlook.locks if lock.stops_traffic]:
            yield Alert("warn", f"Apply takes exclusive locks in {resource}. {_first_of(locks)}.")
        if outlook.phases:
            phases = counted(len(outlook.phases), "phase")
            yield Alert("warn", f"Apply to {resource} needs {phases}. {rehearsals.NOT_ATOMIC}")
        if outlook.unlisted_count:
            unlisted = rehearsals.describe_unlisted(outlook.unlisted_count)
            yield Alert("warn", f"On {resource}, {unlisted} This page's locks and times leave them out.")


def _first_of(phrases: Sequence[str]) -> str:
    """The phrases have commas of their own."""
    more = f"; and {len(phrases) - _MOST_NAMED:,} more" if len(phrases) > _MOST_NAMED else ""
    return "; ".join(phrases[:_MOST_NAMED]) + more


def _about_what_is_not_kept(report: Report) -> Iterator[Alert]:
    for found in report.review.notices:
        decisions = [each for each in report.decisions if each.decision_id in found.decision_ids]
        yield Alert("warn", f"{found.notice.message} By", decisions)


def _about_decisions(decisions: Sequence[pb.Decision], undone: Container[str]) -> Iterator[Alert]:
    live = [each for each in decisions if not each.superseded]
    with_effect_kept = [each for each in live if not each.run.restored and each.decision_id not in undone]
    decisions_by_text = {
        "Waiting for approval:": [each for each in live if each.status == pb.RUN_STATUS_WAITING],
        "Allowed effects outside the sandbox, which no diff shows and no rollback undoes:": [
            each for each in decisions if reached_outside(each)
        ],
        "Failed an informational rule, and the changes stay:": [
            each for each in with_effect_kept if _failed_a_rule(each)
        ],
        "Exited with an error, and the changes stay:": [
            each for each in with_effect_kept if each.exit_code and each.run.changed_path_count
        ],
        "Reverted by a rule:": [each for each in live if each.status == pb.RUN_STATUS_REVERTED],
        "Did not succeed, and left no change:": [each for each in live if _failed_without_change(each)],
    }
    for text, concerned in decisions_by_text.items():
        if concerned:
            yield Alert("warn", text, concerned)


def _failed_a_rule(decision: pb.Decision) -> bool:
    return any(verdict.outcome in (OUTCOME_VIOLATED, OUTCOME_ERRORED) for verdict in decision.run.verdicts)


def _failed_without_change(decision: pb.Decision) -> bool:
    left_no_change = decision.run.restored or not decision.run.changed_path_count
    return decision.status in _UNSUCCESSFUL and left_no_change
