"""`takeback plan status`."""

from __future__ import annotations

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.plans import report_plan


@command("takeback plan status 7QK2")
@options.plan_argument
def status(invocation: Invocation, plan_id: str) -> None:
    """Show how a plan stands, and what can come next."""
    report_plan(invocation, invocation.client.plan(plan_id))
