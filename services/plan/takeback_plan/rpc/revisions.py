"""RevisionService: taking work back."""

from __future__ import annotations

from grpc import ServicerContext

from takeback.plan.v1 import revision_pb2 as pb
from takeback.plan.v1.revision_pb2_grpc import RevisionServiceServicer
from takeback_plan.clients import ServiceClients
from takeback_plan.operations import checkpoint, correct, fork, rebase, revert, rollback, undo
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_shared.rpc.servicer import servicer


@servicer
class RevisionServicer(RevisionServiceServicer):
    def __init__(self, dispatcher: CommandDispatcher, clients: ServiceClients) -> None:
        self._dispatcher = dispatcher
        self._clients = clients

    def CreateCheckpoint(
        self, request: pb.CreateCheckpointRequest, context: ServicerContext
    ) -> pb.CreateCheckpointResponse:
        return checkpoint.accept(self._dispatcher, self._clients, Call(request, context), request)

    def RollbackPlan(self, request: pb.RollbackPlanRequest, context: ServicerContext) -> pb.RollbackPlanResponse:
        return rollback.accept(self._dispatcher, self._clients, Call(request, context), request)

    def CorrectDecision(
        self, request: pb.CorrectDecisionRequest, context: ServicerContext
    ) -> pb.CorrectDecisionResponse:
        return correct.accept(self._dispatcher, self._clients, Call(request, context), request)

    def UndoDecision(self, request: pb.UndoDecisionRequest, context: ServicerContext) -> pb.UndoDecisionResponse:
        return undo.accept(self._dispatcher, self._clients, Call(request, context), request)

    def RebasePlan(self, request: pb.RebasePlanRequest, context: ServicerContext) -> pb.RebasePlanResponse:
        return rebase.accept(self._dispatcher, self._clients, Call(request, context), request.plan_id)

    def ForkPlan(self, request: pb.ForkPlanRequest, context: ServicerContext) -> pb.ForkPlanResponse:
        return pb.ForkPlanResponse(plan=fork.accept(self._dispatcher, self._clients, Call(request, context), request))

    def RevertPlan(self, request: pb.RevertPlanRequest, context: ServicerContext) -> pb.RevertPlanResponse:
        plan = revert.accept(self._dispatcher, self._clients, Call(request, context), request)
        return pb.RevertPlanResponse(plan=plan)
