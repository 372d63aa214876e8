"""The undo that `takeback undo` and `takeback plan undo` share."""

from __future__ import annotations

from takeback.plan.v1.decision_pb2 import Decision
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.revisions import report_correction
from takeback_client.plans import Plan


def undo_decision(
    invocation: Invocation, plan: Plan, target: Decision, *, replay: bool, dry_run: bool, detach: bool = False
) -> int:
    decisions = invocation.client.decisions
    response = with_progress(
        invocation,
        "Taking it back",
        lambda: decisions.undo(target.decision_id, replay=replay, dry_run=dry_run, detach=detach),
        plan,
    )
    plan.latest = response.plan
    verb = "Would undo" if dry_run else "Undid"
    return report_correction(invocation, plan, target, response.correction, verb, dry_run=dry_run)
