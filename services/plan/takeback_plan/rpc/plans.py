"""PlanService."""

from __future__ import annotations

from grpc import ServicerContext

from takeback.plan.v1 import plan_pb2 as pb
from takeback.plan.v1.plan_pb2_grpc import PlanServiceServicer
from takeback_plan.actors.protocol import Actors
from takeback_plan.clients import ServiceClients
from takeback_plan.operations import apply, apply_part, cancel, create, execute
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.store.definitions import Definitions
from takeback_shared.call_context import allowed_namespaces
from takeback_shared.rpc.servicer import servicer


@servicer
class PlanServicer(PlanServiceServicer):
    def __init__(
        self, dispatcher: CommandDispatcher, clients: ServiceClients, definitions: Definitions, actors: Actors
    ) -> None:
        self._dispatcher = dispatcher
        self._store = dispatcher.store
        self._clients = clients
        self._definitions = definitions
        self._actors = actors

    def CreatePlan(self, request: pb.CreatePlanRequest, context: ServicerContext) -> pb.CreatePlanResponse:
        return pb.CreatePlanResponse(plan=self._create(request, context))

    def OpenPlan(self, request: pb.OpenPlanRequest, context: ServicerContext) -> pb.OpenPlanResponse:
        return pb.OpenPlanResponse(plan=self._create(request, context))

    def GetPlan(self, request: pb.GetPlanRequest, context: ServicerContext) -> pb.GetPlanResponse:
        if request.wait:
            plan = self._dispatcher.wait_until_settled(Call(request, context), request.plan_id)
        else:
            plan = self._store.read(request.plan_id)
        return pb.GetPlanResponse(plan=plan.public)

    def GetPlanDefinition(
        self, request: pb.GetPlanDefinitionRequest, context: ServicerContext
    ) -> pb.GetPlanDefinitionResponse:
        plan = self._store.read(request.plan_id)
        return pb.GetPlanDefinitionResponse(definition=self._store.definition(plan.plan_id))

    def ListPlans(self, request: pb.ListPlansRequest, context: ServicerContext) -> pb.ListPlansResponse:
        plans, token = self._store.page(request, allowed_namespaces())
        return pb.ListPlansResponse(plans=plans, next_page_token=token)

    def ExecutePlan(self, request: pb.ExecutePlanRequest, context: ServicerContext) -> pb.ExecutePlanResponse:
        return execute.accept(self._dispatcher, Call(request, context), request.plan_id)

    def ApplyPlan(self, request: pb.ApplyPlanRequest, context: ServicerContext) -> pb.ApplyPlanResponse:
        return pb.ApplyPlanResponse(plan=apply.accept(self._dispatcher, self._clients, Call(request, context), request))

    def ApplyPlanPart(self, request: pb.ApplyPlanPartRequest, context: ServicerContext) -> pb.ApplyPlanPartResponse:
        return apply_part.accept(self._dispatcher, Call(request, context), request)

    def CancelPlan(self, request: pb.CancelPlanRequest, context: ServicerContext) -> pb.CancelPlanResponse:
        plan = cancel.accept(self._dispatcher, self._clients, Call(request, context), request.plan_id)
        return pb.CancelPlanResponse(plan=plan)

    def _create(self, request: create.Request, context: ServicerContext) -> pb.Plan:
        call = Call(request, context)
        return create.accept(self._dispatcher, self._clients, self._definitions, self._actors, call, request)
