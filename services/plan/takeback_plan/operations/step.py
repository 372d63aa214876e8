"""Adds a caller's step to a plan. It is then carried out as any decision is: see `decision`."""

from __future__ import annotations

from takeback.plan.v1.decision_pb2 import SubmitStepRequest, SubmitStepResponse
from takeback.plan.v1.history_pb2 import Event
from takeback_plan.domain.free_text import check_size
from takeback_plan.domain.state import DecisionState
from takeback_plan.domain.status import Command, require
from takeback_plan.domain.steps import check_background, check_step, resource_for
from takeback_plan.domain.transitions import decisions, lifecycle, proposers
from takeback_plan.domain.wording import decision_label
from takeback_plan.history import runs
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import BusyError, CommandDispatcher
from takeback_plan.runtime.own_secrets import hold_to_own_secrets
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.auth.principal import Role
from takeback_shared.call_context import served
from takeback_shared.errors import PermissionDeniedError
from takeback_shared.reasons import Reason


def accept(dispatcher: CommandDispatcher, call: Call, request: SubmitStepRequest) -> SubmitStepResponse:
    check_step(request.step)
    hold_to_own_secrets([request.step])
    check_size("reasoning", request.reasoning.ByteSize())
    # An agent could encode a secret to get past masking, so its steps may not name any.
    if request.step.secrets and _caller_is_agent():
        raise PermissionDeniedError(
            Reason.SECRETS_NOT_ALLOWED,
            "An agent's step cannot have secrets. Leave out `secrets`, or have an operator submit the step.",
        )
    if request.step.HasField("wrapping") and _caller_is_agent():
        raise PermissionDeniedError(
            Reason.SECRETS_NOT_ALLOWED,
            "An agent's step cannot be a wrapped program, which may use a secret. Have an operator submit it.",
        )

    def change(tx: PlanTransaction) -> Event:
        if tx.plan.busy and call.seconds_left() > 0:
            raise BusyError
        accepted = add(dispatcher.store, tx, request)
        dispatcher.require_place(tx)
        return accepted

    accepted = dispatcher.accept(call, request.plan_id, change)
    if request.until_accepted:
        call.stop_waiting()
    decision, plan = dispatcher.wait_for_decision(call, accepted)
    return SubmitStepResponse(decision=decision, plan=plan)


def add(store: PlanStore, tx: PlanTransaction, request: SubmitStepRequest, created_by: str | None = None) -> Event:
    require(tx.plan, Command.STEP)
    check_background(request.step, tx.plan.public.live)
    resource_for(request.step, store.definition(tx.plan.plan_id, tx.connection).resources)
    decisions.expect_added_step(tx.plan)
    proposers.add(tx.plan, [tx.plan.by])
    decision = runs.open_step(tx, request.step, request.reasoning, DecisionState(), created_by=created_by)
    message = f"Step {decision_label(decision)} was submitted."
    return lifecycle.queue(tx.plan, message, decision_id=decision.decision_id)


def _caller_is_agent() -> bool:
    call = served.get()
    return call is not None and call.principal is not None and Role.AGENT in call.principal.roles
