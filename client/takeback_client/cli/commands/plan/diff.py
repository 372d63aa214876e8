"""`takeback plan diff`."""

from __future__ import annotations

from typing import Any

import click

from takeback_client.cli import completion, options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.plan_paths import full_paths, path_option, path_options
from takeback_client.cli.reviewing import DiffChoices, show_diff
from takeback_client.cli.screen import NextCommand
from takeback_client.reviews import Review
from takeback_shared.ids import short_id


@command(
    "takeback plan diff 7QK2",
    "takeback plan diff 7QK2 --stat --path main.py",
    "takeback plan diff 7QK2 | git -C app apply --check",
    paged=True,
)
@options.plan_argument
@path_option
@click.option(
    "--decision",
    "decision_id",
    metavar="DECISION",
    shell_complete=completion.decisions,
    help="Only this decision's effect.",
)
@click.option(
    "--against", metavar="PLAN", shell_complete=completion.plans, help="Show how its result differs from this plan's."
)
@click.option("--stat", is_flag=True, help="Count each file's changed lines instead.")
@click.option("--name-only", is_flag=True, help="List the changed paths instead.")
@click.option("--find-renames", "-M", is_flag=True, help="Show a renamed file as one change.")
@options.include_ignored_option
@click.option("--as-commit", is_flag=True, help="Show what `plan apply --branch` would write.")
@click.option("--commits", is_flag=True, help="Show each commit that --keep-commits would deliver.")
def diff(invocation: Invocation, plan_id: str, paths: tuple[str, ...], against: str | None, **more: Any) -> None:
    """Show what Apply would write, and what it would leave out.

    Piped, it prints the exact bytes of a patch, which `git apply` accepts if the plan has one file resource.
    """
    client = invocation.client
    plan = client.plan(plan_id)
    other = None if against is None else client.plan(against)
    choices = DiffChoices(paths=full_paths(client, plan, paths), against=other, **more)
    shown = show_diff(invocation, plan, choices)
    can_be_applied = isinstance(shown, Review) and not (paths and choices.as_commit)
    if invocation.out.is_terminal and can_be_applied and plan.phase == "execute" and plan.state == "complete":
        words = f"plan apply {short_id(plan.plan_id)} --checkpoint {short_id(shown.checkpoint_id)}{path_options(paths)}"
        if choices.include_ignored:
            words += " --include-ignored"
        if choices.as_commit:
            words += " --branch NAME"
        invocation.suggest(NextCommand(words, "apply exactly this"))
