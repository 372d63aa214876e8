"""Says how the processes stand that a live plan's steps have left running."""

from __future__ import annotations

from takeback.plan.v1.process_pb2 import ListStepProcessesResponse
from takeback.sandbox.v1.process_pb2 import ListProcessesRequest
from takeback_plan.clients import ServiceClients
from takeback_plan.store.plans import PlanStore


def list_processes(store: PlanStore, clients: ServiceClients, plan_id: str) -> ListStepProcessesResponse:
    plan = store.read(plan_id)
    response = ListStepProcessesResponse()
    if plan.ended or not plan.position.running:
        return response
    request = ListProcessesRequest(workspace=plan.workspace, process_ids=plan.position.running)
    found = clients.processes(plan.executor.replica).ListProcesses(request).processes
    with store.run_log() as run_log:
        for process in found:
            decision = run_log.run(process.process_id).decision
            response.processes.add(
                decision_id=decision.decision_id,
                name=decision.name,
                state=process.state,
                exit_code=process.exit_code if process.HasField("exit_code") else None,
            )
    return response
