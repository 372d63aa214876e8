"""`takeback back`."""

from __future__ import annotations

import click

from takeback.checkpoint.v1.checkpoint_pb2 import CHECKPOINT_TYPE_BEFORE_ROLLBACK
from takeback_client.cli import completion, options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import with_progress
from takeback_client.cli.references import decision_in
from takeback_client.cli.taking_back import end_open_call
from takeback_client.cli.views.revisions import report_revision
from takeback_client.plans import Plan
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason


@command("takeback back last", "takeback back --redo")
@click.argument("given", metavar="[DECISION]", required=False, shell_complete=completion.decisions)
@click.option("--redo", is_flag=True, help="Return to the state that the last `back` left.")
@options.dry_run_option
@options.fail_if_waiting_option
def back(invocation: Invocation, given: str | None, redo: bool, dry_run: bool) -> int:
    """Go back to just before a decision.

    All later ones are taken back too. DECISION is an id, a step's name or first words, or `last`.
    """
    if redo == (given is not None):
        raise click.UsageError("Give either a DECISION, such as `last`, or --redo.")
    plan = invocation.current().plan
    end_open_call(invocation, plan)
    if given is None:
        checkpoint_id = _state_that_was_left(plan)
        where = "to where the plan was"
    else:
        decision = decision_in(plan, given)
        checkpoint_id = decision.run.before_checkpoint_id
        where = f"to just before {short_id(decision.decision_id)} ({decision.name})"
        if not checkpoint_id:
            raise FailedPreconditionError(
                Reason.NOT_UNDOABLE, f"Decision {short_id(decision.decision_id)} ran nothing. Choose one that did."
            )
    result = with_progress(invocation, "Going back", lambda: plan.rollback(checkpoint_id, dry_run=dry_run), plan)
    title = f"Would go back {where}." if dry_run else f"Went back {where}."
    taken_back = {"Taken back": result.superseded}
    return report_revision(invocation, plan, result, title, taken_back, dry_run=dry_run, redo="back --redo")


def _state_that_was_left(plan: Plan) -> str:
    saved = [each for each in plan.checkpoints() if each.type == CHECKPOINT_TYPE_BEFORE_ROLLBACK]
    if not saved:
        raise FailedPreconditionError(
            Reason.NOTHING_TO_REDO, "This plan has not gone back, so there is nothing to redo. See `takeback log`."
        )
    return saved[-1].checkpoint_id
