"""`takeback plan fork`."""

from __future__ import annotations

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import wait_for_new_plan
from takeback_client.cli.views.plans import report_plan


@command("takeback plan fork 7QK2 9XWD")
@options.plan_argument
@options.checkpoint_argument
@options.waiting_options
def fork(invocation: Invocation, plan_id: str, checkpoint_id: str, detach: bool) -> int:
    """Make a new plan from one of a plan's checkpoints."""
    new_plan = invocation.client.plan(plan_id).fork(checkpoint_id, detach=True)
    if not detach:
        wait_for_new_plan(invocation, new_plan)
    return report_plan(invocation, new_plan)
