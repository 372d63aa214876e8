"""DecisionService."""

from __future__ import annotations

from collections.abc import Iterator

from grpc import ServicerContext

from takeback.plan.v1 import decision_pb2 as pb
from takeback.plan.v1.decision_pb2_grpc import DecisionServiceServicer
from takeback_plan.clients import ServiceClients
from takeback_plan.history.late_contacts import add_latest_contacts
from takeback_plan.operations import approve_or_reject, step
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_shared.rpc.servicer import servicer

_OUTPUT_PIECE_BYTES = 256 << 10


@servicer
class DecisionServicer(DecisionServiceServicer):
    def __init__(self, dispatcher: CommandDispatcher, clients: ServiceClients) -> None:
        self._clients = clients
        self._dispatcher = dispatcher
        self._store = dispatcher.store

    def SubmitStep(self, request: pb.SubmitStepRequest, context: ServicerContext) -> pb.SubmitStepResponse:
        return step.accept(self._dispatcher, Call(request, context), request)

    def ApproveDecision(
        self, request: pb.ApproveDecisionRequest, context: ServicerContext
    ) -> pb.ApproveDecisionResponse:
        return approve_or_reject.approve(self._dispatcher, Call(request, context), request)

    def RejectDecision(self, request: pb.RejectDecisionRequest, context: ServicerContext) -> pb.RejectDecisionResponse:
        return approve_or_reject.reject(self._dispatcher, Call(request, context), request)

    def GetDecision(self, request: pb.GetDecisionRequest, context: ServicerContext) -> pb.GetDecisionResponse:
        with self._store.run_log() as run_log:
            decision = run_log.public_decision(run_log.decision(request.decision_id))
            runs = run_log.runs_of(decision.decision_id)
        if decision.run.left_running:
            add_latest_contacts(self._clients, self._store.read(decision.plan_id), [decision.run, *runs])
        return pb.GetDecisionResponse(decision=decision, runs=runs)

    def ListDecisions(self, request: pb.ListDecisionsRequest, context: ServicerContext) -> pb.ListDecisionsResponse:
        plan_id = self._store.read(request.plan_id).plan_id
        with self._store.run_log() as run_log:
            decisions, token = run_log.page(
                plan_id, superseded=request.include_superseded, size=request.page_size, token=request.page_token
            )
        return pb.ListDecisionsResponse(decisions=decisions, next_page_token=token)

    def ReadOutput(self, request: pb.ReadOutputRequest, context: ServicerContext) -> Iterator[pb.ReadOutputResponse]:
        with self._store.run_log() as run_log:
            output = run_log.output(run_log.run(request.run_id))
        for start in range(0, len(output), _OUTPUT_PIECE_BYTES):
            yield pb.ReadOutputResponse(data=output[start : start + _OUTPUT_PIECE_BYTES])
