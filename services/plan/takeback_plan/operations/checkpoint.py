"""Takes a checkpoint that a caller asks for.

It takes no claim on the plan. The checkpoint is recorded only if nobody has claimed the plan meanwhile. A live plan is
the exception: what its processes have changed must become a decision first, so a worker takes its checkpoint.
"""

from __future__ import annotations

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import CHECKPOINT_TYPE_MANUAL, CreateWorkspaceSnapshotRequest
from takeback.plan.v1.history_pb2 import EVENT_TYPE_CHECKPOINT_CREATED, Event
from takeback.plan.v1.revision_pb2 import CreateCheckpointRequest, CreateCheckpointResponse
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.intents import Checkpoint, Prepare
from takeback_plan.domain.records import PlanRecord
from takeback_plan.domain.status import Command, require
from takeback_plan.domain.transitions import commands, events, head
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import AcceptedCommand, BusyError, CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import AbortedError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id, short_id
from takeback_shared.reasons import WORKSPACE_NEEDS_RESTORE, Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.text import one_line

_MAX_TRIES = 20


def accept(
    dispatcher: CommandDispatcher, clients: ServiceClients, call: Call, request: CreateCheckpointRequest
) -> CreateCheckpointResponse:
    if dispatcher.store.read(request.plan_id).public.live:
        return _accept_for_worker(dispatcher, call, request)
    if earlier := dispatcher.requests.earlier(request, CreateCheckpointResponse):
        return earlier
    workspace_is_lost = False
    for _ in range(_MAX_TRIES):
        plan = dispatcher.store.read(request.plan_id)
        if plan.busy:
            plan = dispatcher.wait_for_turn(call, plan.plan_id)
        require(plan, Command.CHECKPOINT)
        try:
            if not workspace_is_lost and not plan.executor.dirty:
                return _take(dispatcher, clients, call, request, plan)
            _have_workspace_prepared(dispatcher, call, plan)
            workspace_is_lost = False
        except BusyError:
            continue
        except TakebackError as error:
            was_overtaken = error.reason in (Reason.STALE_EPOCH, Reason.OVERTAKEN)
            is_newly_lost = _means_lost(error) and not workspace_is_lost
            if not was_overtaken and not is_newly_lost:
                raise
            workspace_is_lost = _means_lost(error)
    raise AbortedError(Reason.PLAN_BUSY, "Other work kept starting on the plan. Take the checkpoint when it is quiet.")


def prepare_workspace(lease: PlanLease, workspace: PlanWorkspace) -> None:
    """A worker's part: only whoever holds the plan may rebuild its workspace."""
    workspace.mark_suspect()
    workspace.ensure_open()
    with lease.transaction() as tx:
        commands.finish_prepare(tx.plan)


def carry_out(lease: PlanLease, workspace: PlanWorkspace, intent: Checkpoint) -> None:
    workspace.ensure_open()
    taken = workspace.snapshot(CHECKPOINT_TYPE_MANUAL, note=intent.note).checkpoint
    with lease.transaction() as tx:
        _record(tx, taken.checkpoint_id, intent.note)
        commands.finish_without_change(tx.plan, CreateCheckpointResponse(checkpoint=taken), "The workspace is ready.")


def _accept_for_worker(
    dispatcher: CommandDispatcher, call: Call, request: CreateCheckpointRequest
) -> CreateCheckpointResponse:
    def change(tx: PlanTransaction) -> Event:
        if tx.plan.busy and call.seconds_left() > 0:
            raise BusyError
        require(tx.plan, Command.CHECKPOINT)
        return commands.start_intent(tx.plan, Checkpoint(note=request.note), "Taking a checkpoint.")

    _, result = dispatcher.wait_for_result(call, dispatcher.accept(call, request.plan_id, change))
    if not result:
        raise AbortedError(Reason.PLAN_BUSY, "The checkpoint is still being taken. Send the same request again.")
    return CreateCheckpointResponse.FromString(result)


def _record(tx: PlanTransaction, checkpoint_id: str, note: str) -> None:
    head.record_checkpoint(tx.plan, checkpoint_id)
    message = f"Checkpoint {short_id(checkpoint_id)} was taken. {one_line(note)}".strip()
    events.emit(tx.plan, EVENT_TYPE_CHECKPOINT_CREATED, message, checkpoint_id=checkpoint_id)


def _take(
    dispatcher: CommandDispatcher,
    clients: ServiceClients,
    call: Call,
    request: CreateCheckpointRequest,
    plan: PlanRecord,
) -> CreateCheckpointResponse:
    snapshot = CreateWorkspaceSnapshotRequest(
        request_id=new_id(),
        workspace=plan.workspace,
        plan_id=plan.plan_id,
        type=CHECKPOINT_TYPE_MANUAL,
        note=request.note,
    )
    taken = clients.checkpoints.CreateWorkspaceSnapshot(snapshot, timeout=LONG_TIMEOUT).checkpoint
    fault_point("plan.checkpoint.taken")

    def record(connection: sa.Connection) -> tuple[PlanTransaction, CreateCheckpointResponse]:
        tx = _lock_unless_claimed(dispatcher.store, connection, plan, call.by)
        _record(tx, taken.checkpoint_id, request.note)
        return tx, CreateCheckpointResponse(checkpoint=taken)

    return dispatcher.commit(request, CreateCheckpointResponse, record)


def _have_workspace_prepared(dispatcher: CommandDispatcher, call: Call, plan: PlanRecord) -> None:
    def start(connection: sa.Connection) -> tuple[PlanTransaction, Event]:
        tx = _lock_unless_claimed(dispatcher.store, connection, plan, call.by)
        return tx, commands.start_intent(tx.plan, Prepare(), "Bringing the workspace back.")

    # The request's id belongs to the checkpoint, so this goes without one.
    event = dispatcher.commit(CreateCheckpointRequest(), Event, start)
    dispatcher.wait_for_result(call, AcceptedCommand.from_event(event))


def _lock_unless_claimed(store: PlanStore, connection: sa.Connection, seen: PlanRecord, by: str) -> PlanTransaction:
    tx = store.lock(connection, seen.plan_id, by)
    if tx.plan.epoch != seen.epoch:
        raise BusyError
    return tx


def _means_lost(error: TakebackError) -> bool:
    return error.reason in WORKSPACE_NEEDS_RESTORE or error.metadata.get("service") == "sandbox"
