"""`takeback plan undo`."""

from __future__ import annotations

from typing import Any

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.revisions import report_correction


@command("takeback plan undo 3MRT")
@options.decision_argument
@options.dry_run_option
@options.detach_option
def undo(invocation: Invocation, decision_id: str, **choices: Any) -> int:
    """Remove one decision's effect, and keep later work.

    If later work depends on the same lines, nothing changes.
    """
    decisions = invocation.client.decisions
    target = decisions.explain(decision_id).decision
    plan = invocation.client.plan(target.plan_id)
    response = with_progress(invocation, "Taking it back", lambda: decisions.undo(decision_id, **choices), plan)
    plan.latest = response.plan
    verb = "Would undo" if choices["dry_run"] else "Undid"
    return report_correction(invocation, plan, target, response.correction, verb, dry_run=choices["dry_run"])
