"""Finds the first decision after which a command fails, in a throwaway workspace."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import BisectPlanRequest, BisectPlanResponse, Event
from takeback.sandbox.v1.workspace_pb2 import RunCheckRequest, RunCheckResponse
from takeback.type.v1.step_pb2 import Step
from takeback_plan.domain.intents import Bisect
from takeback_plan.domain.status import Command, require
from takeback_plan.domain.steps import check_step, resource_for
from takeback_plan.domain.transitions import commands
from takeback_plan.domain.wording import decision_label
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import DeadlineExceededError, FailedPreconditionError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT


def accept(dispatcher: CommandDispatcher, call: Call, request: BisectPlanRequest) -> BisectPlanResponse:
    timeout = request.timeout if request.HasField("timeout") else None
    step = Step(shell=request.shell, resource=request.resource, timeout=timeout)
    check_step(step, "The command")

    def change(tx: PlanTransaction) -> Event:
        require(tx.plan, Command.BISECT)
        resources = dispatcher.store.definition(tx.plan.plan_id, tx.connection).resources
        resource = resource_for(step, resources, "The command")
        check = RunCheckRequest(resource=resource, shell=request.shell, timeout=timeout)
        return commands.start_intent(tx.plan, Bisect(check=check.SerializeToString()), "Bisecting.")

    _, result = dispatcher.wait_for_result(call, dispatcher.accept(call, request.plan_id, change))
    if not result:
        raise DeadlineExceededError(
            Reason.STILL_RUNNING, "The search goes on. `takeback plan watch` will show its result."
        )
    return BisectPlanResponse.FromString(result)


def carry_out(lease: PlanLease, workspace: PlanWorkspace, intent: Bisect) -> None:
    suspects = [each for each in lease.line() if each.effect_stands and each.run.changed_path_count]
    # State 0 is the one before any change, and state N the one after the Nth suspect.
    start = suspects[0].run.before_checkpoint_id if suspects else lease.plan.public.head_checkpoint_id
    states = [start, *(each.run.after_checkpoint_id for each in suspects)]
    places = ["at the start", *(f"after {decision_label(each.decision)}" for each in suspects)]
    results: dict[int, RunCheckResponse] = {}
    # Neither end is taken on trust: the search may end below the first state or above the last.
    last_passing = -1
    first_failing = len(states)
    with workspace.scratch() as scratch:
        request = RunCheckRequest.FromString(intent.check)
        request.workspace.CopyFrom(scratch.ref)
        while first_failing - last_passing > 1:
            middle = (last_passing + first_failing) // 2
            lease.report(f"Trying the state {places[middle]}.")
            scratch.restore(states[middle], listed=False)
            results[middle] = lease.call(scratch.sandbox.RunCheck, request, LONG_TIMEOUT + request.timeout.seconds)
            if results[middle].exit_code:
                first_failing = middle
            else:
                last_passing = middle
    if first_failing == len(states):
        raise FailedPreconditionError(
            Reason.PASSES_AT_HEAD, "The command succeeds after the plan's last decision. Give one that fails there."
        )
    failed = results[first_failing]
    if first_failing == 0:
        raise FailedPreconditionError(
            Reason.FAILS_AT_BASE,
            f"The command exits with {failed.exit_code} before any decision. Give one that succeeds there.",
        )
    with lease.transaction() as tx:
        decision = tx.run_log.public_decision(suspects[first_failing - 1])
        response = BisectPlanResponse(
            decision=decision, exit_code=failed.exit_code, output=failed.output, run_count=len(results)
        )
        commands.finish_without_change(tx.plan, response, f"The command first fails {places[first_failing]}.")
