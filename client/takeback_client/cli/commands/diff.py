"""`takeback diff`."""

from __future__ import annotations

from typing import Any

import click

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.reviewing import DiffChoices, show_diff


@command("takeback diff", "takeback diff --stat util.py", paged=True)
@options.paths_argument
@click.option("--stat", is_flag=True, help="Count each file's changed lines instead.")
@click.option("--name-only", is_flag=True, help="List the changed paths instead.")
@options.include_ignored_option
def diff(invocation: Invocation, paths: tuple[str, ...], **choices: Any) -> None:
    """Show what the current plan would write."""
    current = invocation.current()
    [here] = current.full_paths(["."])
    show_diff(invocation, current.plan, DiffChoices(paths=current.full_paths(paths), seen_from=here, **choices))
