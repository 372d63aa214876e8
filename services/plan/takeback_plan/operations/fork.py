"""Makes a new plan that goes on from one of another's checkpoints, with a copy of the history that led there."""

from __future__ import annotations

from collections.abc import Mapping

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import CHECKPOINT_TYPE_MANUAL
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import Plan, PlanDefinition
from takeback.plan.v1.revision_pb2 import ForkPlanRequest
from takeback.type.v1.workspace_pb2 import STRATEGY_COPY_ON_WRITE
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.position import Position
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_plan.domain.transitions import commands, head, lifecycle, proposers
from takeback_plan.history import navigation
from takeback_plan.history.new_plan import inherit_from, insert_plan
from takeback_plan.history.orphans import adopt_orphan
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.pins import pin_checkpoints, pin_for_new_plan
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.run_log import RunLog
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id


def accept(dispatcher: CommandDispatcher, clients: ServiceClients, call: Call, request: ForkPlanRequest) -> Plan:
    store = dispatcher.store
    adopt_orphan(store, clients, request.plan_id, request.checkpoint_id)
    source = store.read(request.plan_id)
    with store.run_log() as run_log:
        start = run_log.restore_point(source.plan_id, request.checkpoint_id).position
        inherited = _inherited_checkpoints(run_log, source, start)
    checkpoint_id = start.checkpoint_id
    clients.require_checkpoint(checkpoint_id)  # An ended plan's checkpoints may have been pruned.
    template, definition = _inheritance(store, source, checkpoint_id)

    def insert(connection: sa.Connection) -> tuple[PlanTransaction, Event]:
        locked = store.lock(connection, source.plan_id, call.by)
        position = navigation.position_at(locked.run_log, locked.plan, checkpoint_id)
        tx, created = insert_plan(store, connection, template, definition, call.by)
        _copy_history(tx, locked.plan, position)
        proposers.add(tx.plan, locked.plan.executor.proposers)
        return tx, created

    template.plan_id = pin_for_new_plan(clients, inherited)
    return dispatcher.wait(call, dispatcher.accept_new_plan(call, template, definition, insert))


def carry_out(lease: PlanLease, workspace: PlanWorkspace) -> None:
    with lease.store.run_log() as run_log:
        inherited = [point.position.checkpoint_id for point in run_log.restore_points(lease.plan_id)]
    inherited += [part.base.checkpoint_id for part in lease.plan.executor.applied_parts]
    pin_checkpoints(lease, inherited)
    if not lease.plan.executor.queued_since:
        lease.report("Making the workspace.")
    workspace.ensure_open()
    start = workspace.snapshot(CHECKPOINT_TYPE_MANUAL).checkpoint
    fault_point("plan.fork.taken")
    with lease.transaction() as tx:
        head.record_checkpoint(tx.plan, start.checkpoint_id)
        commands.drop_intent(tx.plan)
        lifecycle.wait_after_move(tx.plan)
    fault_point("plan.fork.recorded")


def _inheritance(store: PlanStore, source: PlanRecord, checkpoint_id: str) -> tuple[Plan, PlanDefinition]:
    template, definition = inherit_from(store, source)
    template.forked_from_plan_id = source.plan_id
    template.unconfined = source.public.unconfined
    if checkpoint_id == source.public.receipt.checkpoint_id:
        # Such a fork is made to apply the same work with other options, which its profile would not give.
        definition.hold_apply = True
    for resource, sandbox in zip(definition.resources, source.public.sandboxes, strict=True):
        if sandbox.in_place:
            resource.strategy = STRATEGY_COPY_ON_WRITE
            template.warnings.append(f"The fork works on a copy of {sandbox.resource}, not in place as its source did.")
    return template, definition


def _runs_up_to(run_log: RunLog, source: PlanRecord, position: Position) -> list[RunRecord]:
    branch = run_log.branch_to(position.run_id)
    records = [each for each in run_log.line(source.plan_id) if each.depth <= branch.depth]
    return records + [run_log.run(run_id) for run_id in branch.decision_by_run]


def _inherited_checkpoints(run_log: RunLog, source: PlanRecord, position: Position) -> list[str]:
    run_ids = {record.run.run_id for record in _runs_up_to(run_log, source, position)}
    points = [point.position for point in run_log.restore_points(source.plan_id)]
    bases = (source.executor.first_checkpoint_id, position.base.checkpoint_id)
    return [each.checkpoint_id for each in points if each.run_id in run_ids or each.checkpoint_id in bases]


def _copy_history(tx: PlanTransaction, source: PlanRecord, position: Position) -> None:
    """Gives the fork the runs that led to its position, under ids of its own. They share checkpoints and output."""
    records = _runs_up_to(tx.run_log, source, position)
    new_ids = {}
    for record in records:
        new_ids[record.run.run_id] = new_id()
        new_ids[record.decision_id] = new_id()
    for record in records:
        _move_to_fork(record, new_ids, tx.plan.plan_id)
    tx.run_log.add(records, new_decisions=True)

    start = _with_new_ids(position, new_ids)
    bases = (source.executor.first_checkpoint_id, position.base.checkpoint_id)
    for point in tx.run_log.restore_points(source.plan_id):
        if point.position.run_id in new_ids:
            head.add_restore_point(tx.plan, _with_new_ids(point.position, new_ids), saved=point.saved)
        elif point.position.checkpoint_id in bases:
            # This base was taken under a strategy that has been replaced since, and the fork has only the new one.
            strategy = next(each for each in records if each.decision_id == start.parent_decision_id)
            head.add_restore_point(tx.plan, _just_after(strategy, point.position))
    decision_count = max(record.decision_state.ordinal for record in records)
    commands.begin_fork(tx.plan, source, start, decision_count)


def _move_to_fork(record: RunRecord, new_ids: Mapping[str, str], plan_id: str) -> None:
    decision = record.decision
    decision.plan_id = plan_id
    decision.decision_id = new_ids[decision.decision_id]
    decision.target_decision_id = new_ids.get(decision.target_decision_id, decision.target_decision_id)
    run = record.run
    run.run_id = new_ids[run.run_id]
    run.parent_run_id = new_ids.get(run.parent_run_id, "")
    run.decision_id = decision.decision_id
    run.attempt = 1
    run.left_running = False
    if run.HasField("error"):
        run.error.decision_id = decision.decision_id
    record.live = True
    record.run_state.replayed_run_id = ""
    record.run_state.before = _with_new_ids(record.run_state.before, new_ids)


def _with_new_ids(position: Position, new_ids: Mapping[str, str]) -> Position:
    return position.without_replay().replace(
        run_id=new_ids.get(position.run_id, position.run_id),
        parent_decision_id=new_ids.get(position.parent_decision_id, position.parent_decision_id),
        revived_run_id=new_ids.get(position.revived_run_id, position.revived_run_id),
        running=(),
    )


def _just_after(strategy: RunRecord, base: Position) -> Position:
    return base.replace(run_id=strategy.run.run_id, depth=strategy.depth, parent_decision_id=strategy.decision_id)
