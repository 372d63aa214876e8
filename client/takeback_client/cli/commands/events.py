"""`takeback events`."""

from __future__ import annotations

import json

import click

from takeback.plan.v1.history_pb2 import EventType, StreamEventsResponse
from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.json_form import as_json
from takeback_client.presentation.text import Styled
from takeback_client.presentation.words import local_time
from takeback_shared.enums import enum_word
from takeback_shared.ids import short_id


@command("takeback events", "takeback events --after now --type applied --type approval_requested")
@click.option("--after", metavar="CURSOR", default="", help="Resume after this cursor, or with `now` skip the past.")
@click.option("--follow", is_flag=True, help="Go on until Ctrl-C. As JSON, each event is then a line of its own.")
@click.option(
    "--type", "types", type=options.EnumChoice(EventType), metavar="T", multiple=True, help="Only events of this type."
)
def events(invocation: Invocation, after: str, follow: bool, types: tuple[str, ...]) -> None:
    """Show the events of all plans that you may see, in one order.

    Each line starts with the cursor that resumes after it.
    """
    stream = invocation.client.events(after=after, follow=follow, types=types)
    if invocation.wants_json and not follow:
        invocation.print_json([_as_json(each) for each in stream])
        return
    for each in stream:
        if invocation.wants_json:
            invocation.has_printed_json = True  # An error that ends the stream is not one of its lines.
            invocation.out.stream.write(json.dumps(_as_json(each)) + "\n")
        else:
            _show(invocation, each)
        invocation.out.stream.flush()
    invocation.notes.line(f"For later events, pass --after {stream.cursor}.")


def _as_json(streamed: StreamEventsResponse) -> dict[str, object]:
    return {"cursor": streamed.cursor, "namespace": streamed.namespace or None, **as_json(streamed.event)}


def _show(invocation: Invocation, streamed: StreamEventsResponse) -> None:
    event = streamed.event
    invocation.out.line(
        Styled(f"{streamed.cursor}  {local_time(event.create_time)}  ", "dim"),
        f"{streamed.namespace or '-'}  {short_id(event.plan_id)}  {enum_word(EventType, event.type)}  ",
        event.message,
    )
