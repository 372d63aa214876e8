"""`takeback plan report`."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from pathlib import Path

import click

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_shared.paths import path_to_text


@command("takeback plan report 7QK2 --output review.html")
@options.plan_argument
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="FILE.html",
    required=True,
    help="The file to write or replace.",
)
@options.include_ignored_option
def report(invocation: Invocation, plan_id: str, output: Path, include_ignored: bool) -> None:
    """Write one HTML page for a plan's reviewer.

    It has the total diff, every decision and the frozen profile, and works offline.
    """
    # Imported late, so that help and completion do not load Jinja.
    from takeback_client.report.gather import gather
    from takeback_client.report.page import render

    plan = invocation.client.plan(plan_id)
    gathered = with_progress(
        invocation, "Reading the plan", lambda: gather(invocation.client, plan, include_ignored=include_ignored)
    )
    output.write_bytes(render(gathered, datetime.now(UTC)).encode())
    value = {
        "plan_id": plan.plan_id,
        "checkpoint_id": gathered.plan.head_checkpoint_id or None,
        "output": path_to_text(os.fsencode(output.absolute())),
        "whole_diff": gathered.total.is_whole,
    }
    invocation.report(value, f"Wrote {output}. Open it in a browser.")
    if not gathered.total.is_whole:
        invocation.notes.warning("The total diff is too large for the page. `takeback plan diff` prints all of it.")
