"""`takeback undo`."""

from __future__ import annotations

from typing import Any

import click

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_REBASE, DECISION_TYPE_UNDO, Decision
from takeback_client.cli import completion, options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.references import decision_in
from takeback_client.cli.taking_back import end_open_call, undo_decision
from takeback_client.client import Client
from takeback_client.plans import Plan
from takeback_client.presentation.decisions import ignored_count
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason


@command("takeback undo", "takeback undo sed --replay")
@click.argument("given", metavar="[DECISION]", required=False, shell_complete=completion.decisions)
@options.replay_option
@options.dry_run_option
@options.fail_if_waiting_option
def undo(invocation: Invocation, given: str | None, **choices: Any) -> int:
    """Take back one decision, and keep the rest.

    DECISION is an id, a step's name or first words, or `last`. By default it is the last decision that changed
    something, so each `undo` goes further back.
    """
    plan = invocation.current().plan
    end_open_call(invocation, plan)
    target = _last_change(invocation.client, plan, choices["replay"]) if given is None else decision_in(plan, given)
    return undo_decision(invocation, plan, target, **choices)


def _last_change(client: Client, plan: Plan, replay: bool) -> Decision:
    """A test run that has only written its caches does not count."""
    undone = plan.diff().undone_by
    for decision in reversed(list(plan.decisions())):
        run = decision.run
        has_effect = not run.restored and run.changed_path_count > ignored_count(run)
        is_own_work = decision.type not in (DECISION_TYPE_UNDO, DECISION_TYPE_REBASE)
        if has_effect and is_own_work and decision.decision_id not in undone:
            return decision
        if not has_effect and _has_moved_head(client, decision):
            if replay:
                return decision
            decision_id = short_id(decision.decision_id)
            raise FailedPreconditionError(
                Reason.NOT_UNDOABLE,
                f"Step {decision_id} ({decision.name}) has changed only git's history, which an undo leaves alone. "
                f"To take it back, run `takeback undo {decision_id} --replay`.",
            )
    raise FailedPreconditionError(Reason.NOT_UNDOABLE, "No decision is left that changed a file. See `takeback log`.")


def _has_moved_head(client: Client, decision: Decision) -> bool:
    run = decision.run
    if run.restored or not run.resource or not run.after_checkpoint_id:
        return False
    reflog = f"{run.resource}/.git/logs/HEAD"
    before = client.checkpoints.entry(run.before_checkpoint_id, reflog)
    return before != client.checkpoints.entry(run.after_checkpoint_id, reflog)
