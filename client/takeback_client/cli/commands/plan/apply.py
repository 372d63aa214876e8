"""`takeback plan apply`."""

from __future__ import annotations

import sys
from typing import Any

import click

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command, error_json
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.diffs import show_patch
from takeback_client.cli.views.plans import report_plan, show_plan, showing_new_warnings
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_shared.errors import AbortedError, FailedPreconditionError, TakebackError
from takeback_shared.reasons import Reason


@command("takeback plan apply 7QK2", "takeback plan apply 7QK2 --checkpoint 9XWD --branch rename")
@options.plan_argument
@click.option("--checkpoint", metavar="ID", help="Apply this reviewed checkpoint, unless the plan has moved on.")
@click.option("--yes", "-y", is_flag=True, help="Apply whatever the plan holds now, without asking.")
@click.option("--branch", metavar="NAME", default="", help="Deliver a commit on this new branch instead.")
@click.option("--message", "commit_message", default="", help="That commit's message.")
@options.include_ignored_option
@click.option(
    "--accept-unmarked-conflicts", is_flag=True, help="Apply conflicts that have no markers as the diff shows them."
)
@options.detach_option
def apply(invocation: Invocation, plan_id: str, checkpoint: str | None, yes: bool, **choices: Any) -> int:
    """Write a plan's work to the real resources.

    It writes all of it or nothing. With neither --checkpoint nor --yes, it shows the diff and asks.
    """
    plan = invocation.client.plan(plan_id)
    try:
        if checkpoint is None and not yes and plan.state != "applied":
            checkpoint = _show_diff_and_ask(invocation, plan, choices["include_ignored"], choices["branch"])
        with_progress(invocation, "Applying", lambda: plan.apply(checkpoint, **choices), plan)
    except TakebackError as refusal:
        value = {**as_json(plan.latest), "error": error_json(refusal)}
        invocation.report(value, lambda screen: show_plan(screen, plan))
        raise
    return report_plan(invocation, plan)


def _show_diff_and_ask(invocation: Invocation, plan: Plan, include_ignored: bool, branch: str) -> str:
    """Returns the checkpoint that the person saw and agreed to."""
    with showing_new_warnings(invocation, plan):
        diff = plan.diff(branch=bool(branch))
    if not diff.checkpoint_id:
        raise FailedPreconditionError(Reason.NOTHING_TO_APPLY, "The plan has not run yet.")
    can_ask = sys.stdin.isatty() and invocation.notes.is_terminal
    if not can_ask:
        if not invocation.wants_json:
            show_patch(invocation.out, invocation.notes, diff, include_ignored, raw=False)
        raise FailedPreconditionError(
            Reason.CONFIRMATION_NEEDED,
            "Nothing was written, because there is no terminal to ask on.",
            checkpoint_id=diff.checkpoint_id,
        )
    # The diff goes where the question does, so that it is seen even if standard output is redirected.
    show_patch(invocation.notes, invocation.notes, diff, include_ignored, raw=False)
    invocation.notes.stream.write("\nApply these changes? [y/N] ")
    invocation.notes.stream.flush()
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise AbortedError(
            Reason.DECLINED, "Nothing was written, because the answer was not yes. The plan is as it was."
        )
    return diff.checkpoint_id
