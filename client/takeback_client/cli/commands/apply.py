"""`takeback apply`."""

from __future__ import annotations

from typing import Any

import click

from takeback_client.cli import options
from takeback_client.cli.applying import ApplyChoices, apply_plan
from takeback_client.cli.invocation import Invocation, command


@command("takeback apply", "takeback apply --yes util.py", "takeback apply --patch", "takeback apply --branch rename")
@options.paths_argument
@click.option("--patch", "-p", is_flag=True, help="Choose hunk by hunk.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--checkpoint", metavar="ID", help="Do not ask, unless the plan has moved on from this checkpoint.")
@click.option("--branch", metavar="NAME", default="", help="Deliver it on this new branch, with the steps' commits.")
@click.option("--message", "-m", "commit_message", default="", help="The message for what is left uncommitted.")
@options.include_ignored_option
@options.accept_unmarked_conflicts_option
@options.in_phases_option
@options.allow_drift_option
@options.fail_if_waiting_option
def apply(invocation: Invocation, paths: tuple[str, ...], branch: str, **choices: Any) -> int:
    """Write the current plan's work to the real folder.

    It shows the diff and asks. With PATH or --patch it writes only that part, and the plan stays open with the rest.
    """
    current = invocation.current()
    chosen = ApplyChoices(paths=current.full_paths(paths), branch=branch, keep_commits=bool(branch), **choices)
    return apply_plan(invocation, current.plan, chosen)
