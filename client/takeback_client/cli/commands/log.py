"""`takeback log`."""

from __future__ import annotations

import click

from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.tree import report_tree


@command("takeback log", "takeback log --all", paged=True)
@click.option("--all", "--superseded", "superseded", is_flag=True, help="Also show those that were taken back.")
def log(invocation: Invocation, superseded: bool) -> None:
    """List the current plan's decisions."""
    report_tree(invocation, invocation.current().plan, superseded=superseded)
