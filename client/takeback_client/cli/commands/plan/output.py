"""`takeback plan output`."""

from __future__ import annotations

import click

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.live_output import show_as_text
from takeback_client.values import as_text


@command("takeback plan output 3MRT", "takeback plan output 3MRT --follow")
@options.decision_argument
@click.option("--follow", is_flag=True, help="Go on until the step, and all that it started, has ended.")
def output(invocation: Invocation, decision_id: str, follow: bool) -> None:
    """Print what a step has printed."""
    decisions = invocation.client.decisions
    decision_id = decisions.explain(decision_id).decision.decision_id
    pieces = decisions.follow(decision_id, until_ended=follow)
    if invocation.wants_json:
        invocation.print_json({"decision_id": decision_id, "output": as_text(b"".join(pieces))})
    else:
        show_as_text(invocation.out, pieces)
