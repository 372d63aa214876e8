"""`takeback plan forward`."""

from __future__ import annotations

import queue
import re

import click

from takeback_client import interruptible
from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_shared.contracts.ports import nothing_listens
from takeback_shared.errors import TakebackError, UnauthenticatedError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason


def _ports(_context: click.Context, _parameter: click.Parameter, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,9}))?", text)
    if found is None:
        raise click.BadParameter(
            f"{text!r} is not a port. Give one such as 3000, or 3000:8080 for the local port 8080."
        )
    return int(found[1]), int(found[2] or found[1])


@command("takeback plan forward 7QK2 3000", "takeback plan forward 7QK2 3000:8080")
@options.plan_argument
@click.argument("ports", metavar="PORT[:LOCAL_PORT]", callback=_ports)
def forward(invocation: Invocation, plan_id: str, ports: tuple[int, int]) -> None:
    """Reach a live plan's server from this machine.

    It offers PORT of the plan's loopback on this machine's loopback, until you press Ctrl-C. LOCAL_PORT is the same
    number unless given, and 0 takes any free one.
    """
    port, local_port = ports
    plan = invocation.client.plan(plan_id)
    failures: queue.SimpleQueue[TakebackError] = queue.SimpleQueue()
    with plan.forward(port, local_port, on_failure=failures.put) as forwarding:
        local_port = forwarding.local_port
        invocation.report(
            {"plan_id": plan.plan_id, "port": port, "local_port": local_port, "listening": forwarding.was_listening},
            f"Port {port} of plan {short_id(plan.plan_id)} is at http://127.0.0.1:{local_port}. Ctrl-C ends this.",
        )
        if not forwarding.was_listening:
            invocation.notes.warning(nothing_listens(port).message)
        while True:
            failure = interruptible.take(failures)
            if failure.reason == Reason.PLAN_NOT_LIVE or isinstance(failure, UnauthenticatedError):
                raise failure
            invocation.notes.warning(failure.message)
