"""StepProcessService."""

from __future__ import annotations

from collections.abc import Iterator

from grpc import ServicerContext

from takeback.plan.v1 import process_pb2 as pb
from takeback.plan.v1.process_pb2_grpc import StepProcessServiceServicer
from takeback_plan.clients import ServiceClients
from takeback_plan.operations import forward, probe_path, stop, write_input
from takeback_plan.operations.output import OutputFollower
from takeback_plan.operations.processes import list_processes
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.notifier import PlanNotifier
from takeback_plan.store.plans import PlanStore
from takeback_shared.rpc.servicer import caller, servicer


@servicer
class StepProcessServicer(StepProcessServiceServicer):
    def __init__(self, store: PlanStore, clients: ServiceClients, notifier: PlanNotifier) -> None:
        self._store = store
        self._clients = clients
        self._notifier = notifier

    def FollowOutput(
        self, request: pb.FollowOutputRequest, context: ServicerContext
    ) -> Iterator[pb.FollowOutputResponse]:
        yield from OutputFollower(self._store, self._clients, self._notifier, request).responses(context.is_active)

    def WriteInput(self, request: pb.WriteInputRequest, context: ServicerContext) -> pb.WriteInputResponse:
        return write_input.accept(self._store, self._clients, caller(context), request)

    def StopDecision(self, request: pb.StopDecisionRequest, context: ServicerContext) -> pb.StopDecisionResponse:
        return stop.accept(self._store, self._clients, self._notifier, Call(request, context), request)

    def ListStepProcesses(
        self, request: pb.ListStepProcessesRequest, context: ServicerContext
    ) -> pb.ListStepProcessesResponse:
        return list_processes(self._store, self._clients, request.plan_id)

    def ForwardPort(
        self, request_iterator: Iterator[pb.ForwardPortRequest], context: ServicerContext
    ) -> Iterator[pb.ForwardPortResponse]:
        yield from forward.carry(self._store, self._clients, request_iterator)

    def ProbePort(self, request: pb.ProbePortRequest, context: ServicerContext) -> pb.ProbePortResponse:
        return forward.probe(self._store, self._clients, request)

    def ProbePath(self, request: pb.ProbePathRequest, context: ServicerContext) -> pb.ProbePathResponse:
        return probe_path.probe(self._store, self._clients, request)
