"""`takeback discard`."""

from __future__ import annotations

from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.screen import NextCommand
from takeback_client.cli.views.plans import report_plan, showing_new_warnings
from takeback_client.json_form import as_json
from takeback_client.presentation.copies import phases_so_far
from takeback_shared.ids import short_id


@command("takeback discard")
def discard(invocation: Invocation) -> int:
    """End the current plan, and write nothing."""
    plan = invocation.current().plan
    with showing_new_warnings(invocation, plan):
        with_progress(invocation, "Discarding", plan.cancel, plan)
    if plan.state != "cancelled":
        return report_plan(invocation, plan)
    plan_id = short_id(plan.plan_id)
    invocation.report(as_json(plan.latest), f"Discarded plan {plan_id}.")
    if committed := phases_so_far(plan.latest):
        invocation.notes.warning(f"The database keeps the phases of its Apply: {committed}.")
    if head := plan.latest.head_checkpoint_id:
        invocation.suggest(NextCommand(f"plan fork {plan_id} {short_id(head)}", "bring its work back"))
    return 0
