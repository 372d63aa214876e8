"""`takeback plan rebase`."""

from __future__ import annotations

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.plans import report_plan


@command("takeback plan rebase 7QK2")
@options.plan_argument
@options.waiting_options
def rebase(invocation: Invocation, plan_id: str, detach: bool) -> int:
    """Merge the resources' newer state into a plan.

    Conflicts get markers, which block Apply until a step removes them.
    """
    plan = invocation.client.plan(plan_id)
    with_progress(invocation, "Rebasing", lambda: plan.rebase(detach=detach), plan)
    return report_plan(invocation, plan)
