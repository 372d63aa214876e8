"""`takeback plan list`."""

from __future__ import annotations

import itertools
from datetime import datetime

import click

from takeback.plan.v1.plan_pb2 import PlanState
from takeback_client.cli import completion, options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.purposes import Places, purpose_of
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.statuses import coloured
from takeback_client.presentation.text import Printable, Styled
from takeback_client.presentation.words import local_time
from takeback_shared.ids import short_id


@command("takeback plan list --project shop --state waiting --since 2d")
@click.option("--project", metavar="NAME", default="", shell_complete=completion.projects, help="Only its.")
@click.option("--state", "states", type=options.EnumChoice(PlanState), multiple=True, help="Only those in this state.")
@click.option("--since", type=options.moment, metavar="WHEN", help="Made from then on: a date, a time, or as in 2h.")
@click.option("--until", type=options.moment, metavar="WHEN", help="Made before then.")
@click.option("--limit", type=click.IntRange(1, 10**9), metavar="N", help="Only the newest N.")
def list_plans(
    invocation: Invocation,
    project: str,
    states: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    limit: int | None,
) -> None:
    """List plans and what each is for, newest first."""
    places = Places()

    def row(plan: Plan) -> list[Printable]:
        latest = plan.latest
        made = local_time(latest.create_time)
        return [
            Styled(short_id(plan.plan_id), "cyan"),
            plan.phase,
            coloured(plan.state),
            made,
            purpose_of(plan),
            places.of(plan),
        ]

    plans = invocation.client.plans(project=project, states=states, since=since, until=until)
    is_filtered = any((project, states, since, until))
    invocation.report_list(
        itertools.islice(plans, limit),
        ("plan", "phase", "state", "made", "for", "on"),
        row,
        "No plan matches." if is_filtered else "There are no plans. Try `takeback demo`.",
        lambda plan: as_json(plan.latest),
    )
