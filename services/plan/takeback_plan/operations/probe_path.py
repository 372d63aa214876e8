"""Looks at one path of a plan's workspace, without waiting for the plan's turn."""

from __future__ import annotations

from takeback.plan.v1.plan_pb2 import PLAN_STATE_COMPLETE, PLAN_STATE_WAITING
from takeback.plan.v1.process_pb2 import ProbePathRequest, ProbePathResponse
from takeback.sandbox.v1 import process_pb2 as sandbox_pb
from takeback.type.v1.step_pb2 import Step
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.profiles import allows_tool
from takeback_plan.domain.records import PlanRecord
from takeback_plan.domain.steps import resource_for
from takeback_plan.store.plans import PlanStore


def probe(store: PlanStore, clients: ServiceClients, request: ProbePathRequest) -> ProbePathResponse:
    plan = store.read(request.plan_id)
    resource = resource_for(Step(resource=request.resource), store.definition(plan.plan_id).resources)
    if not allows_tool(plan.public.effective_profile_snapshot, "list_files") or not _is_current(store, plan):
        return ProbePathResponse()
    asked = sandbox_pb.ProbePathRequest(workspace=plan.workspace, resource=resource, path=request.path)
    found = clients.processes(plan.executor.replica).ProbePath(asked)
    return ProbePathResponse(status=found.status if found.HasField("status") else None)


def _is_current(store: PlanStore, plan: PlanRecord) -> bool:
    """Whether the workspace is what a command sees now, or would see next."""
    if plan.public.state in (PLAN_STATE_WAITING, PLAN_STATE_COMPLETE):
        return bool(plan.public.sandboxes) and not plan.executor.dirty
    if not plan.executor.open_run_id:
        return False
    with store.run_log() as run_log:
        return run_log.run(plan.executor.open_run_id).is_running_command
