"""`takeback plan cancel`."""

from __future__ import annotations

import click

from takeback_client.cli import completion, options
from takeback_client.cli.hints import error_with_hint, failure_with_hint
from takeback_client.cli.invocation import Invocation, command, error_json
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.plans import exit_status, report_plan
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.statuses import coloured
from takeback_client.presentation.text import Styled
from takeback_shared.errors import TakebackError
from takeback_shared.ids import short_id


@command("takeback plan cancel 7QK2")
@options.plan_argument
@click.argument("plan_ids", metavar="[PLAN]...", nargs=-1, shell_complete=completion.plans)
@options.detach_option
def cancel(invocation: Invocation, plan_id: str, plan_ids: tuple[str, ...], detach: bool) -> int:
    """End plans for good. Their checkpoints stay.

    A plan that cannot be cancelled does not keep the others from it.
    """
    if plan_ids:
        return _cancel_each(invocation, (plan_id, *plan_ids), detach)
    plan = _cancel(invocation, plan_id, detach)
    status = report_plan(invocation, plan)
    return 0 if plan.state == "cancelled" else status


def _cancel(invocation: Invocation, plan_id: str, detach: bool) -> Plan:
    plan = invocation.client.plan(plan_id)
    return with_progress(invocation, "Cancelling", lambda: plan.cancel(detach=detach), plan)


def _cancel_each(invocation: Invocation, plan_ids: tuple[str, ...], detach: bool) -> int:
    values = []
    status = 0
    for given in plan_ids:
        try:
            plan = _cancel(invocation, given, detach)
        except TakebackError as refusal:
            values.append({"plan_id": given, "error": error_json(refusal)})
            invocation.notes.error(f"{given}: {error_with_hint(refusal, given)}")
            status = 1
            continue
        latest = plan.latest
        values.append(as_json(latest))
        if not invocation.wants_json:
            invocation.out.line(Styled(f"Plan {plan.plan_id}", "bold"), "  ", coloured(plan.state))
            invocation.out.stream.flush()
        for warning in latest.warnings:
            invocation.notes.warning(f"{short_id(plan.plan_id)}: {warning}")
        if plan.state != "cancelled" and exit_status(invocation, plan):
            problem = failure_with_hint(latest.error, plan.plan_id) or latest.waiting_for.message
            invocation.notes.error(f"{given}: {problem}")
            status = 1
    if invocation.wants_json:
        invocation.print_json(values)
    return status
