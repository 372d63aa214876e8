"""Makes a new plan whose one decision merges in the inverse of what another plan's Applies wrote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from takeback.plan.v1.action_pb2 import ACTOR_TYPE_SCRIPT, Action, Actor
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_REVERT
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import Plan, PlanDefinition
from takeback.plan.v1.revision_pb2 import RevertPlanRequest
from takeback.type.v1.workspace_pb2 import Receipt
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.intents import Revert
from takeback_plan.domain.position import Merge
from takeback_plan.domain.records import PlanRecord
from takeback_plan.domain.state import DecisionState
from takeback_plan.domain.status import Command, require
from takeback_plan.domain.steps import database_names
from takeback_plan.domain.transitions import commands, gates
from takeback_plan.domain.wording import join_first
from takeback_plan.history import runs
from takeback_plan.history.new_plan import inherit_from, insert_plan, record_prompt_and_rules
from takeback_plan.history.outside_changes import outside_change_warnings
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.pins import pin_checkpoints, pin_for_new_plan
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from takeback_shared.faults import fault_point
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason


def accept(dispatcher: CommandDispatcher, clients: ServiceClients, call: Call, request: RevertPlanRequest) -> Plan:
    source = dispatcher.store.read(request.plan_id)
    require(source, Command.REVERT)
    template, definition = inherit_from(dispatcher.store, source)
    receipts = _chosen_receipts(source, request.apply_id)
    _check_revertible(source.plan_id, receipts, definition)
    latest, *earlier = [_inverse_of(clients, source.public, receipt) for receipt in reversed(receipts)]
    inverse = latest.replace(then=tuple(earlier))

    template.reverts_plan_id = source.plan_id
    template.warnings.extend(_warnings(dispatcher.store, clients, source, receipts))
    definition.action.CopyFrom(Action(actor=Actor(type=ACTOR_TYPE_SCRIPT), prompt=f"Revert plan {source.plan_id}"))
    definition.ClearField("arguments")
    definition.hold_apply = True

    def insert(connection: sa.Connection) -> tuple[PlanTransaction, Event]:
        tx, created = insert_plan(dispatcher.store, connection, template, definition, call.by)
        record_prompt_and_rules(tx, definition)
        gates.pass_opening_gates(tx.plan)
        commands.begin_revert(tx.plan, inverse)
        return tx, created

    template.plan_id = pin_for_new_plan(clients, _checkpoints_of(inverse))
    return dispatcher.wait(call, dispatcher.accept_new_plan(call, template, definition, insert))


def carry_out(lease: PlanLease, workspace: PlanWorkspace, intent: Revert) -> None:
    """Opens the run that merges the inverse in."""
    pin_checkpoints(lease, _checkpoints_of(intent.merge))
    workspace.ensure_open()
    with lease.transaction() as tx:
        name = f"revert {short_id(tx.plan.public.reverts_plan_id)}"
        decision = runs.new_decision(tx.plan, DECISION_TYPE_REVERT, name, created_by=intent.by)
        runs.open_first_run(tx, decision, DecisionState(scripted=True, merge=intent.merge))
        commands.drop_intent(tx.plan)
    fault_point("plan.revert.recorded")


def _chosen_receipts(source: PlanRecord, given: str) -> list[Receipt]:
    if not given:
        return source.receipts
    wanted = given.upper()
    found = [each for each in source.receipts if each.apply_id.startswith(wanted) or each.apply_id.endswith(wanted)]
    if len(found) == 1:
        return found
    applies = join_first([each.apply_id for each in found or source.receipts])
    if found:
        raise InvalidArgumentError(Reason.AMBIGUOUS_ID, f"That id fits several Applies: {applies}. Give more of it.")
    raise NotFoundError(
        Reason.APPLY_NOT_FOUND, f"Plan {short_id(source.plan_id)} has no Apply with that id. Give one of: {applies}."
    )


def _warnings(
    store: PlanStore, clients: ServiceClients, source: PlanRecord, receipts: Sequence[Receipt]
) -> Iterator[str]:
    if not source.ended:
        plan_id = short_id(source.plan_id)
        yield (
            f"Plan {plan_id} is still open, and builds on what this takes back. Once this plan is applied, "
            f"run `takeback plan rebase {plan_id}`."
        )
    if any(receipt.choices.include_ignored for receipt in receipts):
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


def _inverse_of(clients: ServiceClients, applied: Plan, receipt: Receipt) -> Merge:
    """Release 0.1.0 did not record what it really wrote, so there the plan's whole change stands for that."""
    clients.record_apply(applied, receipt)  # Closing the plan does, but that may be held up, or yet to come.
    inverse = Merge(
        from_checkpoint_id=receipt.after_checkpoint_id or receipt.checkpoint_id,
        to_checkpoint_id=receipt.before_checkpoint_id or receipt.base_checkpoint_id or applied.base_checkpoint_id,
    )
    clients.require_checkpoint(inverse.from_checkpoint_id)
    clients.require_checkpoint(inverse.to_checkpoint_id)
    return inverse


def _checkpoints_of(inverse: Merge) -> list[str]:
    return [end for merge in (inverse, *inverse.then) for end in (merge.from_checkpoint_id, merge.to_checkpoint_id)]


def _check_revertible(plan_id: str, receipts: Sequence[Receipt], definition: PlanDefinition) -> None:
    databases = database_names(definition.resources)
    for delivery in (delivery for receipt in receipts for delivery in receipt.deliveries):
        if delivery.branch:
            problem = f"it was delivered as the branch {delivery.branch}. Delete that branch, or use `git revert`"
        elif delivery.resource in databases and delivery.change_count:
            problem = (
                f"it changed the database {delivery.resource}, and SQL has no inverse. Write a plan that undoes it"
            )
        else:
            continue
        others = " To take back another of its Applies, give that one's `apply_id`." if len(receipts) > 1 else ""
        raise FailedPreconditionError(
            Reason.NOT_REVERTIBLE, f"Cannot revert plan {short_id(plan_id)}: {problem}.{others}"
        )
