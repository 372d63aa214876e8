"""`takeback plan execute`."""

from __future__ import annotations

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.plans import report_plan


@command("takeback plan execute 7QK2")
@options.plan_argument
@options.waiting_options
def execute(invocation: Invocation, plan_id: str, detach: bool) -> int:
    """Pass the gate that asks, resume, or retry."""
    plan = invocation.client.plan(plan_id)
    started = with_progress(invocation, "Executing", lambda: plan.execute(detach=detach), plan, list_steps=True)
    if not started:
        invocation.notes.line(f"There was nothing to start: the plan is {plan.state}.")
    return report_plan(invocation, plan, nothing_to_do=not started)
