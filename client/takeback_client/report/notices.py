"""What a reviewer should know before approving, beyond the diff. No I/O."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Literal, NamedTuple

from takeback.invariant.v1.verdict_pb2 import OUTCOME_ERRORED, OUTCOME_VIOLATED
from takeback.plan.v1 import decision_pb2 as pb
from takeback.plan.v1.plan_pb2 import PLAN_STATE_PROCESSING, PLAN_STATE_QUEUED
from takeback_client.report.gather import Report

_UNSUCCESSFUL = (pb.RUN_STATUS_FAILED, pb.RUN_STATUS_REFUSED, pb.RUN_STATUS_REJECTED, pb.RUN_STATUS_INTERRUPTED)


class Notice(NamedTuple):
    tone: Literal["bad", "warn"]
    text: str
    decisions: Sequence[pb.Decision] = ()


def notices(report: Report) -> list[Notice]:
    """The gravest first."""
    found = [
        *_about_the_plan(report),
        *_about_what_is_not_kept(report),
        *_about_decisions(report.decisions, report.review.undone_by),
    ]
    return sorted(found, key=lambda each: each.tone != "bad")


def _about_the_plan(report: Report) -> Iterator[Notice]:
    plan = report.plan
    if plan.error.message:
        yield Notice(
            "bad", plan.error.message, [d for d in report.decisions if d.decision_id == plan.error.decision_id]
        )
    if plan.waiting_for.message:
        yield Notice("bad", plan.waiting_for.message)
    if not report.total.is_whole:
        yield Notice("bad", "The total diff is too large to show in full. Read the rest with `takeback plan diff`.")
    if plan.unconfined:
        yield Notice("bad", "Its commands ran unconfined, so they may have changed things that no diff shows.")
    if report.moved or plan.state in (PLAN_STATE_QUEUED, PLAN_STATE_PROCESSING):
        yield Notice("warn", "The plan was still moving when this page was made. Make it again before you approve.")
    for sandbox in plan.sandboxes:
        if sandbox.in_place:
            yield Notice("warn", f"It works on {sandbox.resource} in place: each step changed the real folder.")
    for warning in plan.warnings:
        yield Notice("warn", warning)


def _about_what_is_not_kept(report: Report) -> Iterator[Notice]:
    for found in report.review.notices:
        decisions = [each for each in report.decisions if each.decision_id in found.decision_ids]
        yield Notice("warn", f"{found.notice.message} By", decisions)


def _about_decisions(decisions: Sequence[pb.Decision], undone: Container[str]) -> Iterator[Notice]:
    present = [each for each in decisions if not each.superseded]
    standing = [each for each in present if not each.run.restored and each.decision_id not in undone]
    found = [
        Notice("warn", "Waiting for approval:", [each for each in present if each.status == pb.RUN_STATUS_WAITING]),
        Notice(
            "warn",
            "Allowed effects outside the sandbox, which no diff shows and no rollback undoes:",
            [each for each in decisions if each.step.network and each.run.before_checkpoint_id],
        ),
        Notice(
            "warn",
            "Failed an informational rule, and the changes stay:",
            [
                each
                for each in standing
                if any(verdict.outcome in (OUTCOME_VIOLATED, OUTCOME_ERRORED) for verdict in each.run.verdicts)
            ],
        ),
        Notice(
            "warn",
            "Exited with an error, and the changes stay:",
            [each for each in standing if each.exit_code and each.run.changed_path_count],
        ),
        Notice("warn", "Reverted by a rule:", [each for each in present if each.status == pb.RUN_STATUS_REVERTED]),
        Notice(
            "warn",
            "Did not succeed, and left no change:",
            [
                each
                for each in present
                if each.status in _UNSUCCESSFUL and (each.run.restored or not each.run.changed_path_count)
            ],
        ),
    ]
    return (notice for notice in found if notice.decisions)
