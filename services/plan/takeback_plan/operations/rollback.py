"""Returns a plan, and its workspace, to one of its checkpoints. The state that it leaves becomes one too."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import EVENT_TYPE_ROLLED_BACK, Event
from takeback.plan.v1.revision_pb2 import RollbackPlanRequest, RollbackPlanResponse
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.applied_parts import require_base
from takeback_plan.domain.intents import Rollback
from takeback_plan.domain.status import Command, require
from takeback_plan.domain.transitions import apply_phases, commands, events, lifecycle
from takeback_plan.history import navigation
from takeback_plan.history.late_contacts import add_latest_contacts
from takeback_plan.history.orphans import adopt_orphan
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.runtime.workspace.processes import notes_on_conversations, notes_on_dry_run, rewind_processes
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.faults import fault_point
from takeback_shared.ids import short_id


def accept(
    dispatcher: CommandDispatcher, clients: ServiceClients, call: Call, request: RollbackPlanRequest
) -> RollbackPlanResponse:
    adopt_orphan(dispatcher.store, clients, request.plan_id, request.checkpoint_id)
    if request.dry_run:
        return preview(dispatcher.store, clients, request)

    def change(tx: PlanTransaction) -> Event:
        require(tx.plan, Command.ROLLBACK)
        position = tx.run_log.restore_point(tx.plan.plan_id, request.checkpoint_id).position
        require_base(tx.plan, position.base)
        checkpoint_id = position.checkpoint_id
        intent = Rollback(checkpoint_id=checkpoint_id)
        message = f"Rolling back to {short_id(checkpoint_id)}."
        return commands.start_intent(tx.plan, intent, message, checkpoint_id=checkpoint_id)

    accepted = dispatcher.accept(call, request.plan_id, change)
    plan, result = dispatcher.wait_for_result(call, accepted)
    # A caller who does not wait has no result yet, and still learns where the plan is going.
    response = RollbackPlanResponse(checkpoint_id=accepted.checkpoint_id, plan=plan)
    response.MergeFromString(result)
    return response


def preview(store: PlanStore, clients: ServiceClients, request: RollbackPlanRequest) -> RollbackPlanResponse:
    plan = store.read(request.plan_id)
    require(plan, Command.ROLLBACK)
    with store.run_log() as run_log:
        position = navigation.position_at(run_log, plan, request.checkpoint_id)
        require_base(plan, position.base)
        left = navigation.left_behind(run_log, plan.plan_id, position.run_id)
        process_notes = notes_on_dry_run(run_log, plan.position, position)
        process_notes += notes_on_conversations(run_log, plan.position, position)
    add_latest_contacts(clients, plan, [each.run for each in left])
    paths, count = clients.changed_paths(plan.public.head_checkpoint_id, position.checkpoint_id)
    return RollbackPlanResponse(
        checkpoint_id=position.checkpoint_id,
        changed_paths=paths,
        changed_path_count=count,
        superseded=[each.decision_id for each in left],
        side_effects=navigation.side_effects(left),
        plan=plan.public,
        process_notes=process_notes,
    )


def carry_out(lease: PlanLease, workspace: PlanWorkspace, intent: Rollback) -> None:
    fault_point("plan.rollback.intended")
    workspace.ensure_open()
    restored = workspace.restore_for_intent(intent.checkpoint_id)
    fault_point("plan.rollback.restored")
    with lease.store.run_log() as run_log:
        position = navigation.position_at(run_log, lease.plan, intent.checkpoint_id)
        conversation_notes = notes_on_conversations(run_log, lease.plan.position, position)
    process_notes = rewind_processes(lease, workspace, position, restored.changed_paths) + conversation_notes
    with lease.transaction() as tx:
        left = navigation.move_head(tx, position, restored)
        message = (
            f"Rolled back to {short_id(intent.checkpoint_id)}. "
            f"The state before is {short_id(restored.saved_checkpoint_id)}."
        )
        message = " ".join([message, *apply_phases.warnings(tx.plan)])
        events.emit(tx.plan, EVENT_TYPE_ROLLED_BACK, message, actor=intent.by, checkpoint_id=intent.checkpoint_id)
        response = RollbackPlanResponse(
            checkpoint_id=restored.checkpoint_id,
            saved_checkpoint_id=restored.saved_checkpoint_id,
            changed_paths=restored.changed_paths,
            changed_path_count=restored.changed_path_count,
            superseded=[each.decision_id for each in left],
            side_effects=navigation.side_effects(left),
            process_notes=process_notes,
        )
        commands.finish_intent(tx.plan, response)
        lifecycle.wait_after_move(tx.plan)
    fault_point("plan.rollback.recorded")
