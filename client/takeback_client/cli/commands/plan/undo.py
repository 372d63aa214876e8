"""`takeback plan undo`."""

from __future__ import annotations

from typing import Any

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.taking_back import undo_decision


@command("takeback plan undo 3MRT", "takeback plan undo 3MRT --replay")
@options.decision_argument
@options.replay_option
@options.dry_run_option
@options.waiting_options
def undo(invocation: Invocation, decision_id: str, **choices: Any) -> int:
    """Remove one decision's effect, and keep later work.

    If later work depends on the same lines, nothing changes. With --replay, that work runs again instead.
    """
    target = invocation.client.decisions.explain(decision_id).decision
    return undo_decision(invocation, invocation.client.plan(target.plan_id), target, **choices)
