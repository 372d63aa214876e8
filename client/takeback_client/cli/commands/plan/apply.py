"""`takeback plan apply`."""

from __future__ import annotations

from typing import Any

import click

from takeback_client.cli import options
from takeback_client.cli.applying import ApplyChoices, apply_plan
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.plan_paths import full_paths, path_option


@command(
    "takeback plan apply 7QK2",
    "takeback plan apply 7QK2 --path main.py --patch",
    "takeback plan apply 7QK2 --checkpoint 9XWD --branch rename",
)
@options.plan_argument
@path_option
@click.option("--patch", "-p", is_flag=True, help="Choose hunk by hunk, with answers from standard input.")
@click.option("--checkpoint", metavar="ID", help="Apply this reviewed checkpoint, unless the plan has moved on.")
@click.option("--yes", "-y", is_flag=True, help="Apply whatever the plan holds now, without asking.")
@click.option("--branch", metavar="NAME", default="", help="Deliver a commit on this new branch instead.")
@click.option("--keep-commits", is_flag=True, help="Give the branch the steps' own commits, and then one for the rest.")
@click.option("--message", "commit_message", default="", help="The message of the commit that Takeback makes.")
@options.include_ignored_option
@options.accept_unmarked_conflicts_option
@options.in_phases_option
@options.allow_drift_option
@options.waiting_options
def apply(invocation: Invocation, plan_id: str, paths: tuple[str, ...], **choices: Any) -> int:
    """Write a plan's work to the real resources.

    It writes all of it or nothing, unless it is --in-phases. With neither --checkpoint nor --yes, it shows the diff and
    asks. With --path or --patch it writes what you choose, and the plan stays open with the rest.
    """
    plan = invocation.client.plan(plan_id)
    return apply_plan(invocation, plan, ApplyChoices(paths=full_paths(invocation.client, plan, paths), **choices))
