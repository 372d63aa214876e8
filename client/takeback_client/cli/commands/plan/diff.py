"""`takeback plan diff`."""

from __future__ import annotations

import click

from takeback_client.checkpoints import Diff
from takeback_client.cli import completion, options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.screen import NextCommand
from takeback_client.cli.views.diffs import diff_json, show_changed_paths, show_patch
from takeback_client.cli.views.plans import showing_new_warnings
from takeback_client.plans import Plan
from takeback_shared.ids import short_id


@command("takeback plan diff 7QK2", "takeback plan diff 7QK2 | git -C app apply --check")
@options.plan_argument
@click.option(
    "--decision",
    "decision_id",
    metavar="DECISION",
    shell_complete=completion.decisions,
    help="Only this decision's effect.",
)
@click.option("--name-only", is_flag=True, help="List the changed paths instead.")
@click.option("--find-renames", "-M", is_flag=True, help="Show a renamed file as one change.")
@options.include_ignored_option
@click.option("--as-commit", is_flag=True, help="Show what `plan apply --branch` would write.")
def diff(
    invocation: Invocation,
    plan_id: str,
    decision_id: str | None,
    name_only: bool,
    find_renames: bool,
    include_ignored: bool,
    as_commit: bool,
) -> None:
    """Show what Apply would write, and what it would leave out.

    Piped, it prints the exact bytes of a patch, which `git apply` accepts if the plan has one file resource.
    """
    plan = invocation.client.plan(plan_id)
    with showing_new_warnings(invocation, plan):
        changes = plan.diff(branch=as_commit) if decision_id is None else _effect(invocation, plan, decision_id)
    if find_renames:
        changes = changes.with_renames()
    if invocation.wants_json:
        invocation.print_json(diff_json(invocation.client, changes, include_ignored))
    elif name_only:
        show_changed_paths(invocation.out, invocation.notes, changes, include_ignored)
    else:
        show_patch(invocation.out, invocation.notes, changes, include_ignored, raw=not invocation.out.is_terminal)
    if invocation.out.is_terminal and decision_id is None and plan.phase == "execute" and plan.state == "complete":
        words = f"plan apply {short_id(plan.plan_id)} --checkpoint {short_id(changes.checkpoint_id)}"
        if include_ignored:
            words += " --include-ignored"
        if as_commit:
            words += " --branch NAME"
        invocation.suggest(NextCommand(words, "apply exactly this"))


def _effect(invocation: Invocation, plan: Plan, decision_id: str) -> Diff:
    decision = invocation.client.decisions.explain(decision_id).decision
    if decision.plan_id != plan.plan_id:
        raise click.UsageError(f"That decision belongs to plan {decision.plan_id}.")
    return Diff(invocation.client.connection, decision.run.before_checkpoint_id, decision.run.after_checkpoint_id)
