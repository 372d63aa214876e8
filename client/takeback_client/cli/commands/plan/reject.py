"""`takeback plan reject`."""

from __future__ import annotations

from typing import Any

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.plans import WAITING_STATUS, fails_for_waiting, report_plan
from takeback_client.json_form import as_json
from takeback_client.plans import Plan


@command("takeback plan reject 3MRT --comment 'not on a Friday'")
@options.decision_argument
@options.comment_option
@options.waiting_options
def reject(invocation: Invocation, decision_id: str, **choices: Any) -> int:
    """End a waiting decision without running it."""
    result = invocation.client.decisions.reject(decision_id, **choices)
    plan = Plan(invocation.client.connection, result.plan)
    report_plan(invocation, plan, decision=as_json(result.decision))
    return WAITING_STATUS if fails_for_waiting(invocation, plan) else 0
