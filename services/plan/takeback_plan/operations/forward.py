"""Carries a connection between a caller and a port of a live plan's loopback."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.plan.v1 import process_pb2 as pb
from takeback.sandbox.v1 import process_pb2 as sandbox_pb
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.records import PlanRecord
from takeback_plan.store.plans import PlanStore
from takeback_shared.contracts.ports import CONNECTION_SECONDS, check_port
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason


def probe(store: PlanStore, clients: ServiceClients, request: pb.ProbePortRequest) -> pb.ProbePortResponse:
    plan = _live_plan(store, request.plan_id, request.port)
    asked = sandbox_pb.ProbePortRequest(workspace=plan.workspace, port=request.port)
    return pb.ProbePortResponse(listening=clients.processes(plan.executor.replica).ProbePort(asked).listening)


def carry(
    store: PlanStore, clients: ServiceClients, requests: Iterator[pb.ForwardPortRequest]
) -> Iterator[pb.ForwardPortResponse]:
    opening = next(requests, pb.ForwardPortRequest())
    plan = _live_plan(store, opening.plan_id, opening.port)

    def passed_on() -> Iterator[sandbox_pb.ConnectPortRequest]:
        yield sandbox_pb.ConnectPortRequest(workspace=plan.workspace, port=opening.port, data=opening.data)
        for request in requests:
            yield sandbox_pb.ConnectPortRequest(data=request.data)

    for response in clients.processes(plan.executor.replica).ConnectPort(passed_on(), timeout=CONNECTION_SECONDS):
        yield pb.ForwardPortResponse(data=response.data, end=response.end)


def _live_plan(store: PlanStore, plan_id: str, port: int) -> PlanRecord:
    check_port(port)
    plan = store.read(plan_id)
    if plan.ended or not plan.public.live:
        cause = "has ended" if plan.ended else "is not live"
        raise FailedPreconditionError(
            Reason.PLAN_NOT_LIVE,
            f"Plan {short_id(plan.plan_id)} {cause}, so no server runs in it. Start one in a plan with `live`.",
        )
    return plan
