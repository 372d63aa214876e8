"""Finds the first decision after which a command fails."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import BisectPlanResponse
from takeback.sandbox.v1.workspace_pb2 import RunCheckRequest, RunCheckResponse
from takeback_plan.domain.state import Bisect
from takeback_plan.domain.wording import named
from takeback_plan.executor.session import Session
from takeback_plan.executor.workspace import Workspace
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT


def bisect(session: Session, workspace: Workspace, intent: Bisect) -> None:
    suspects = [each for each in session.line() if each.stands and each.run.changed_path_count]
    # State 0 is the one before any change, and state N the one after the Nth suspect.
    start = suspects[0].run.before_checkpoint_id if suspects else session.view.head_checkpoint_id
    states = [start, *(each.run.after_checkpoint_id for each in suspects)]
    results: dict[int, RunCheckResponse] = {}
    # Neither end is taken on trust: the search may end below the first state or above the last.
    passes, fails = -1, len(states)
    with workspace.scratch() as scratch:
        request = RunCheckRequest.FromString(intent.check)
        request.workspace.CopyFrom(scratch.ref)
        sandbox = session.downstream.workspaces(scratch.ref.replica)
        while fails - passes > 1:
            middle = (passes + fails) // 2
            session.report(
                f"Trying the state {f'after {named(suspects[middle - 1].decision)}' if middle else 'at the start'}."
            )
            scratch.restore(states[middle], listed=False)
            results[middle] = session.call(sandbox.RunCheck, request, LONG_TIMEOUT + request.timeout.seconds)
            passes, fails = (passes, middle) if results[middle].exit_code else (middle, fails)
    if fails == len(states):
        raise FailedPreconditionError(
            Reason.PASSES_AT_HEAD, "The command succeeds after the plan's last decision. Give one that fails there."
        )
    if fails == 0:
        raise FailedPreconditionError(
            Reason.FAILS_AT_BASE,
            f"The command exits with {results[0].exit_code} before any decision. Give one that succeeds there.",
        )
    assert intent.fallback is not None
    culprit, found = suspects[fails - 1], results[fails]
    with session.edit() as edit:
        decision = edit.history.shown(culprit)
        edit.conclude(
            BisectPlanResponse(
                decision=decision, exit_code=found.exit_code, output=found.output, run_count=len(results)
            )
        )
        edit.return_to(intent.fallback, f"The command first fails after {named(decision)}.")
