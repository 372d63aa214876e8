"""`takeback plan tree`."""

from __future__ import annotations

import click

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.tree import report_tree


@command("takeback plan tree 7QK2 --superseded", paged=True)
@options.plan_argument
@click.option("--superseded", "--all", is_flag=True, help="Also show the decisions that were taken back.")
def tree(invocation: Invocation, plan_id: str, superseded: bool) -> None:
    """Show a plan's decisions."""
    report_tree(invocation, invocation.client.plan(plan_id), superseded=superseded)
