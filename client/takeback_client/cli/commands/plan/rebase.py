"""`takeback plan rebase`."""

from __future__ import annotations

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.plans import report_plan
from takeback_client.cli.views.revisions import report_rerun
from takeback_client.json_form import as_json


@command("takeback plan rebase 7QK2")
@options.plan_argument
@options.waiting_options
def rebase(invocation: Invocation, plan_id: str, detach: bool) -> int:
    """Merge the resources' newer state into a plan.

    Conflicts get markers, which block Apply until a step removes them. A plan with a rehearsal gets a new copy of its
    database instead of a merge, and its steps run again.
    """
    plan = invocation.client.plan(plan_id)
    with_progress(invocation, "Rebasing", lambda: plan.rebase(detach=detach), plan)
    if detach or not plan.last_rebase.saved_checkpoint_id:
        return report_plan(invocation, plan)
    value = {**as_json(plan.latest), "correction": as_json(plan.last_rebase)}
    title = "Rebased on a new copy of the database."
    return report_rerun(invocation, plan, plan.last_rebase, title, dry_run=False, value=value)
