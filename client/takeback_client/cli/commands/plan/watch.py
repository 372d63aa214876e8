"""`takeback plan watch`."""

from __future__ import annotations

import click

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.plans import show_problems_and_next
from takeback_client.json_form import as_json
from takeback_client.presentation.text import Styled
from takeback_client.presentation.words import local_time


@command("takeback plan watch 7QK2", "takeback plan watch 7QK2 --after 40 --follow")
@options.plan_argument
@click.option("--after", type=click.IntRange(0, 2**62), metavar="N", default=0, help="Resume after event number N.")
@click.option("--follow", is_flag=True, help="Go on while the plan waits, until it is applied or cancelled.")
def watch(invocation: Invocation, plan_id: str, after: int, follow: bool) -> None:
    """Show a plan's events as they happen.

    It ends once the plan has finished or waits for a person.
    """
    plan = invocation.client.plan(plan_id)
    screen = invocation.notes if invocation.wants_json else invocation.out
    events = []
    for event in plan.watch(after=after, until_settled=not follow):
        screen.line(Styled(f"{event.number:>4}  {local_time(event.create_time)}  ", "dim"), event.message)
        screen.stream.flush()
        if invocation.wants_json:
            events.append(as_json(event))
    if invocation.wants_json:
        invocation.print_json(events)
    show_problems_and_next(invocation, plan.refresh())
