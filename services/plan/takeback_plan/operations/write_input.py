"""Passes a caller's input, terminal size and signals on to a step."""

from __future__ import annotations

from takeback.plan.v1.process_pb2 import WriteInputRequest, WriteInputResponse
from takeback.sandbox.v1.process_pb2 import WriteProcessRequest
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.wording import decision_label
from takeback_plan.store.plans import PlanStore
from takeback_shared.errors import NotFoundError, PermissionDeniedError
from takeback_shared.reasons import Reason


def accept(store: PlanStore, clients: ServiceClients, by: str, request: WriteInputRequest) -> WriteInputResponse:
    with store.run_log() as run_log:
        record = run_log.decision(request.decision_id)
    # The step may have secrets or the network, which its gates gave to whoever proposed it.
    if record.decision.created_by != by:
        raise PermissionDeniedError(
            Reason.NOT_YOUR_STEP,
            f"Step {decision_label(record.decision)} takes input only from {record.decision.created_by}, who proposed "
            "it. Submit a step of your own, or stop this one.",
        )
    if record.is_running_command or record.run.left_running:
        plan = store.read(record.decision.plan_id)
        forwarded = WriteProcessRequest(workspace=plan.workspace, process_id=record.run.run_id, input=request.input)
        try:
            written = clients.processes(plan.executor.replica).WriteProcess(forwarded)
        except NotFoundError:
            pass  # It is about to start, or it is gone. Its run says which.
        else:
            return WriteInputResponse(offset=written.offset, closed=written.closed)
    return WriteInputResponse(closed=record.has_ended, pending=not record.has_ended)
