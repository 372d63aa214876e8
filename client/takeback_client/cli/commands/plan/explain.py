"""`takeback plan explain`."""

from __future__ import annotations

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.decisions import show_decision
from takeback_client.json_form import as_json


@command("takeback plan explain 3MRT", paged=True)
@options.decision_argument
def explain(invocation: Invocation, decision_id: str) -> None:
    """Show one decision: why, what ran, and what it did."""
    found = invocation.client.decisions.explain(decision_id)
    value = {**as_json(found.decision), "runs": [as_json(run) for run in found.runs]}
    invocation.report(value, lambda screen: show_decision(screen, found.decision, found.runs))
