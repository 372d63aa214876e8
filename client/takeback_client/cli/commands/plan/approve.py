"""`takeback plan approve`."""

from __future__ import annotations

from typing import Any

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.plans import report_plan
from takeback_client.decisions import UNFINISHED_STATUSES
from takeback_client.json_form import as_json
from takeback_client.presentation.hosts import contacted_hosts


@command("takeback plan approve 3MRT")
@options.decision_argument
@options.comment_option
@options.waiting_options
def approve(invocation: Invocation, decision_id: str, **choices: Any) -> int:
    """Let a waiting decision run."""
    decisions = invocation.client.decisions
    plan = invocation.client.plan(decisions.explain(decision_id).decision.plan_id)
    result = with_progress(
        invocation, "Running", lambda: decisions.approve(decision_id, **choices), plan, list_steps=True
    )
    plan.latest = result.plan
    if not invocation.wants_json:
        invocation.out.block(result.output)
        if hosts := contacted_hosts(result.decision.run):
            invocation.notes.line(f"It contacted {hosts}.")
    plan_status = report_plan(invocation, plan, decision=as_json(result.decision))
    may_fail = result.status == "failed" and result.decision.step.allow_failure
    if result.ok or may_fail or result.decision.status in UNFINISHED_STATUSES:
        return plan_status
    return 1
