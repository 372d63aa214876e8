"""`takeback plan cancel`."""

from __future__ import annotations

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.plans import report_plan


@command("takeback plan cancel 7QK2")
@options.plan_argument
@options.detach_option
def cancel(invocation: Invocation, plan_id: str, detach: bool) -> int:
    """End a plan for good. Its checkpoints stay."""
    plan = invocation.client.plan(plan_id)
    with_progress(invocation, "Cancelling", lambda: plan.cancel(detach=detach), plan)
    status = report_plan(invocation, plan)
    return 0 if plan.state == "cancelled" else status
