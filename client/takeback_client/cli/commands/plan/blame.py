"""`takeback plan blame`."""

from __future__ import annotations

from pathlib import Path

import click

from takeback.plan.v1.history_pb2 import BlamedLine
from takeback_client.cli import options
from takeback_client.cli.current_plan import find_current_plan
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.client import Client
from takeback_client.plans import Plan
from takeback_client.presentation.text import Printable, Styled, fit_line
from takeback_client.values import as_text
from takeback_shared.ids import short_id
from takeback_shared.paths import path_from_text


@command("takeback plan blame 7QK2 app/main.py", paged=True)
@options.plan_argument
@click.argument("path")
def blame(invocation: Invocation, plan_id: str, path: str) -> None:
    """Show which decision wrote each line of a file.

    PATH is resource/path. With one file resource, the path inside it will do. In the current plan it starts
    at the working directory.
    """

    def row(line: BlamedLine) -> list[Printable]:
        who = Styled(short_id(line.decision_id), "cyan") if line.decision_id else Styled("-", "dim")
        text = as_text(line.text).removesuffix("\n").removesuffix("\r")
        return [who, fit_line(line.decision_name, 24), Styled(str(line.number), "dim"), text]

    plan = invocation.client.plan(plan_id)
    full_path = _meant_path(invocation.client, plan, path)
    lines = with_progress(invocation, "Tracing its lines", lambda: list(plan.blame(full_path)))
    invocation.report_list(lines, ("decision", "name", "line", ""), row, "The file is empty.")


def _meant_path(client: Client, plan: Plan, given: str) -> bytes:
    current = find_current_plan(client)
    if current and current.plan.plan_id == plan.plan_id and current.top != Path.cwd():
        return current.full_paths([given])[0]
    return path_from_text(given)
