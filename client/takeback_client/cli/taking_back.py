"""What the commands that take work back share."""

from __future__ import annotations

from takeback.plan.v1.decision_pb2 import Decision
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.progress import running_decision, say_which_step_comes_first, with_progress
from takeback_client.cli.views.revisions import report_correction
from takeback_client.plans import Plan


def end_open_call(invocation: Invocation, plan: Plan) -> None:
    """One that was declined or interrupted stays open, and what it has changed is known only once it has ended."""
    running = running_decision(plan)
    if running and running.step.HasField("call"):
        say_which_step_comes_first(invocation, plan)
        plan.checkpoint()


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
