"""`takeback plan reject`."""

from __future__ import annotations

from typing import Any

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.plans import report_plan
from takeback_client.json_form import as_json
from takeback_client.plans import Plan


@command("takeback plan reject 3MRT --comment 'not on a Friday'")
@options.decision_argument
@options.comment_option
@options.detach_option
def reject(invocation: Invocation, decision_id: str, **choices: Any) -> None:
    """End a waiting decision without running it."""
    result = invocation.client.decisions.reject(decision_id, **choices)
    report_plan(invocation, Plan(invocation.client.connection, result.plan), decision=as_json(result.decision))
