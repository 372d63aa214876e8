"""`takeback plan explain`."""

from __future__ import annotations

from takeback.plan.v1.decision_pb2 import Decision
from takeback_client.checkpoints import Diff
from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.decisions import show_decision
from takeback_client.cli.views.diffs import show_entries
from takeback_client.json_form import as_json
from takeback_client.presentation.plans import rehearsed_resources
from takeback_shared.errors import NotFoundError


@command("takeback plan explain 3MRT", paged=True)
@options.decision_argument
def explain(invocation: Invocation, decision_id: str) -> None:
    """Show one decision: why, what ran, and what it did."""
    found = invocation.client.decisions.explain(decision_id)
    value = {**as_json(found.decision), "runs": [as_json(run) for run in found.runs]}
    invocation.report(value, lambda screen: show_decision(screen, found.decision, found.runs))
    if not invocation.wants_json:
        _show_what_it_committed(invocation, found.decision)


def _show_what_it_committed(invocation: Invocation, decision: Decision) -> None:
    """A command's own words do not say which statements it ran."""
    run = decision.run
    if not (run.changed_path_count and rehearsed_resources(invocation.client.plan(decision.plan_id).latest)):
        return
    try:
        show_entries(
            invocation.out, Diff(invocation.client.connection, run.before_checkpoint_id, run.after_checkpoint_id)
        )
    except NotFoundError as pruned:
        invocation.notes.warning(f"Its statements cannot be shown. {pruned.message}")
