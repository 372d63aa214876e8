"""`takeback plan stop`."""

from __future__ import annotations

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.json_form import as_json
from takeback_shared.ids import short_id


@command("takeback plan stop 3MRT")
@options.decision_argument
def stop(invocation: Invocation, decision_id: str) -> None:
    """End a running step, or what it left running.

    Its processes get SIGTERM, and two seconds later SIGKILL. The plan goes on.
    """
    decisions = invocation.client.decisions
    was_running = decisions.stop(decision_id)
    decision = decisions.explain(decision_id).decision
    label = f"{short_id(decision.decision_id)} ({decision.name})"
    text = f"Stopped {label}." if was_running else f"Nothing of {label} was running."
    invocation.report({**as_json(decision), "was_running": was_running}, text)
