"""`takeback plan bisect`."""

from __future__ import annotations

from datetime import timedelta

import click

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.screen import NextCommand, Screen
from takeback_client.cli.views.decisions import show_decision
from takeback_client.json_form import as_json
from takeback_client.presentation.words import counted
from takeback_client.values import as_text
from takeback_shared.ids import short_id


@command("takeback plan bisect 7QK2 -- python3 main.py")
@options.plan_argument
@options.command_argument
@options.resource_option
@options.timeout_option
def bisect(
    invocation: Invocation, plan_id: str, argv: tuple[str, ...], resource: str, timeout: timedelta | None
) -> None:
    """Find the first decision after which a command fails.

    The plan is left as it was.
    """
    if not argv:
        raise click.UsageError("Give a command after `--`.")
    plan = invocation.client.plan(plan_id)
    found = with_progress(invocation, "Bisecting", lambda: plan.bisect(argv, resource=resource, timeout=timeout))
    culprit = found.decision

    def draw(screen: Screen) -> None:
        screen.line(f"The command first fails after this decision. It was run {counted(found.run_count, 'time')}.")
        screen.line()
        show_decision(screen, culprit)
        screen.heading(f"There, the command exits with {found.exit_code}")
        screen.block(as_text(found.output), indent="  ")

    invocation.report({"decision_id": culprit.decision_id, "name": culprit.name, **as_json(found)}, draw)
    invocation.suggest(
        NextCommand(f"plan undo {short_id(culprit.decision_id)}", "remove its effect"),
        NextCommand(f"plan correct {short_id(culprit.decision_id)} --mode revert --step FILE", "replace it"),
    )
