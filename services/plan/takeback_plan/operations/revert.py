"""Makes a new plan whose one decision merges in the inverse of what another plan's Apply wrote."""

from __future__ import annotations

from collections.abc import Iterator

import sqlalchemy as sa

from takeback.plan.v1.action_pb2 import ACTOR_TYPE_SCRIPT, Action, Actor
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_REVERT
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import Plan, PlanDefinition
from takeback.plan.v1.revision_pb2 import RevertPlanRequest
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.intents import Revert
from takeback_plan.domain.position import Merge
from takeback_plan.domain.records import PlanRecord
from takeback_plan.domain.state import DecisionState
from takeback_plan.domain.status import Command, require
from takeback_plan.domain.steps import database_names
from takeback_plan.domain.transitions import commands, gates
from takeback_plan.history import runs
from takeback_plan.history.new_plan import inherit_from, insert_plan, record_prompt_and_rules
from takeback_plan.history.outside_changes import outside_change_warnings
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.pins import pin_checkpoints
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import FailedPreconditionError, NotFoundError
from takeback_shared.faults import fault_point
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason


def accept(dispatcher: CommandDispatcher, clients: ServiceClients, call: Call, request: RevertPlanRequest) -> Plan:
    source = dispatcher.store.read(request.plan_id)
    require(source, Command.REVERT)
    template, definition = inherit_from(dispatcher.store, source)
    _check_revertible(source.public, definition)
    inverse = _inverse_of(clients, source.public)

    template.reverts_plan_id = source.plan_id
    template.warnings.extend(_warnings(dispatcher.store, clients, source))
    definition.action.CopyFrom(Action(actor=Actor(type=ACTOR_TYPE_SCRIPT), prompt=f"Revert plan {source.plan_id}"))
    definition.ClearField("arguments")
    definition.hold_apply = True

    def insert(connection: sa.Connection) -> tuple[PlanTransaction, Event]:
        tx, created = insert_plan(dispatcher.store, connection, template, definition, call.by)
        record_prompt_and_rules(tx, definition)
        gates.pass_opening_gates(tx.plan)
        commands.begin_revert(tx.plan, inverse)
        return tx, created

    return dispatcher.wait(call, dispatcher.accept_new_plan(call, insert))


def carry_out(lease: PlanLease, workspace: PlanWorkspace, intent: Revert) -> None:
    """Opens the run that merges the inverse in."""
    pin_checkpoints(lease, [intent.merge.from_checkpoint_id, intent.merge.to_checkpoint_id])
    workspace.ensure_open()
    with lease.transaction() as tx:
        name = f"revert {short_id(tx.plan.public.reverts_plan_id)}"
        decision = runs.new_decision(tx.plan, DECISION_TYPE_REVERT, name, created_by=intent.by)
        runs.open_first_run(tx, decision, DecisionState(scripted=True, merge=intent.merge))
        commands.drop_intent(tx.plan)
    fault_point("plan.revert.recorded")


def _warnings(store: PlanStore, clients: ServiceClients, source: PlanRecord) -> Iterator[str]:
    if source.public.receipt.choices.include_ignored:
        yield (
            f"Plan {short_id(source.plan_id)} was applied with the paths that git ignores. To take those back "
            "too, apply this plan with `include_ignored`."
        )
    if not source.in_place:
        return
    yield (
        f"This plan works in place, so it changes {', '.join(source.in_place)} at once, before Apply. "
        "Until it is applied, a cancel brings back what was there."
    )
    with store.run_log() as run_log:
        line = run_log.line(source.plan_id)
    try:
        yield from outside_change_warnings(clients, source, line, source.public.receipt.checkpoint_id)
    except NotFoundError:
        yield "It may also take back changes that no step made: the checkpoints that would tell have been pruned."


def _inverse_of(clients: ServiceClients, applied: Plan) -> Merge:
    """Release 0.1.0 did not record what it really wrote, so there the plan's whole change stands for that."""
    clients.record_apply(applied)  # Closing the plan does, but that may be held up.
    receipt = applied.receipt
    inverse = Merge(
        from_checkpoint_id=receipt.after_checkpoint_id or receipt.checkpoint_id,
        to_checkpoint_id=receipt.before_checkpoint_id or applied.base_checkpoint_id,
    )
    clients.require_checkpoint(inverse.from_checkpoint_id)
    clients.require_checkpoint(inverse.to_checkpoint_id)
    return inverse


def _check_revertible(applied: Plan, definition: PlanDefinition) -> None:
    databases = database_names(definition.resources)
    for delivery in applied.receipt.deliveries:
        if delivery.branch:
            problem = f"it was delivered as the branch {delivery.branch}. Delete that branch, or use `git revert`"
        elif delivery.resource in databases and delivery.change_count:
            problem = (
                f"it changed the database {delivery.resource}, and SQL has no inverse. Write a plan that undoes it"
            )
        else:
            continue
        raise FailedPreconditionError(
            Reason.NOT_REVERTIBLE, f"Cannot revert plan {short_id(applied.plan_id)}: {problem}."
        )
