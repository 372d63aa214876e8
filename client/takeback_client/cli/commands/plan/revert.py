"""`takeback plan revert`."""

from __future__ import annotations

import click

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import wait_for_new_plan
from takeback_client.cli.views.plans import report_plan


@command("takeback plan revert 7QK2")
@options.plan_argument
@click.option("--apply", "apply_id", metavar="ID", default="", help="Only this Apply, of those in `plan status`.")
@options.waiting_options
def revert(invocation: Invocation, plan_id: str, apply_id: str, detach: bool) -> int:
    """Make a new plan that takes back what another's Applies wrote."""
    new_plan = invocation.client.plan(plan_id).revert(apply_id=apply_id, detach=True)
    if not detach:
        wait_for_new_plan(invocation, new_plan)
    return report_plan(invocation, new_plan)
