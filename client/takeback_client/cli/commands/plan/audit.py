"""`takeback plan audit`."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import Event
from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.definitions import show_yaml
from takeback_client.cli.views.plans import show_plan
from takeback_client.json_form import as_json
from takeback_client.presentation.text import Printable, Styled
from takeback_client.presentation.words import local_time
from takeback_shared.ids import short_id


@command("takeback plan audit 7QK2 --format json > audit.json", paged=True)
@options.plan_argument
def audit(invocation: Invocation, plan_id: str) -> None:
    """Show what a plan froze, and who did what and when."""
    plan = invocation.client.plan(plan_id)
    frozen = as_json(plan.definition())
    events = list(plan.events())
    summary = as_json(plan.latest)
    if invocation.wants_json:
        decisions = [as_json(decision) for decision in plan.decisions(include_superseded=True)]
        invocation.print_json(
            {**summary, "definition": frozen, "decisions": decisions, "events": list(map(as_json, events))}
        )
        return
    show_plan(invocation.out, plan)
    invocation.out.heading("Frozen when it was made")
    show_yaml(invocation.out, {**frozen, "profile": summary.get("effective_profile_snapshot")}, indent="  ")
    invocation.out.heading("Events")
    rows = [row for event in events for row in _audit_rows(event)]
    invocation.out.table(rows, ("#", "when", "who", "decision", "what"), indent="  ")


def _audit_rows(event: Event) -> list[list[Printable]]:
    rows: list[list[Printable]] = [
        [str(event.number), local_time(event.create_time), event.actor, short_id(event.decision_id), event.message]
    ]
    for verdict in (*event.run.verdicts, *event.verdicts):
        rows.append(["", "", "", "", Styled(verdict.summary, "dim")])
    return rows
