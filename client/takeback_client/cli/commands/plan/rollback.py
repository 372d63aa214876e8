"""`takeback plan rollback`."""

from __future__ import annotations

from contextlib import suppress

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.views.revisions import report_revision
from takeback_client.plans import Plan
from takeback_shared.errors import NotFoundError
from takeback_shared.ids import short_id


@command("takeback plan rollback 7QK2 9XWD --dry-run")
@options.plan_argument
@options.checkpoint_argument
@options.dry_run_option
@options.waiting_options
def rollback(invocation: Invocation, plan_id: str, checkpoint_id: str, dry_run: bool, detach: bool) -> int:
    """Return a plan to one of its checkpoints.

    The state that it leaves is saved first. Roll back to that checkpoint to redo.
    """
    plan = invocation.client.plan(plan_id)
    try:
        result = with_progress(
            invocation, "Rolling back", lambda: plan.rollback(checkpoint_id, dry_run=dry_run, detach=detach), plan
        )
    except NotFoundError as missing:
        raise _explain_missing_checkpoint(invocation, plan, checkpoint_id, missing) from None
    if dry_run:
        verb = "Would roll"
    elif detach:
        verb = "Rolling"
    else:
        verb = "Rolled"
    title = f"{verb} back to checkpoint {result.checkpoint_id}."
    return report_revision(invocation, plan, result, title, {"Taken back": result.superseded}, dry_run=dry_run)


def _explain_missing_checkpoint(
    invocation: Invocation, plan: Plan, given: str, missing: NotFoundError
) -> NotFoundError:
    """Says so if the id is a decision's, since the two kinds of id look alike."""
    with suppress(NotFoundError):
        decision = invocation.client.decisions.explain(given).decision
        before = decision.run.before_checkpoint_id
        if decision.plan_id == plan.plan_id and before:
            return NotFoundError(
                missing.reason,
                f"{given} is a decision, not a checkpoint. To go back to just before it, run "
                f"`takeback plan rollback {short_id(plan.plan_id)} {short_id(before)}`.",
            )
    return missing
