"""Servicers for plans and their decisions."""

from __future__ import annotations

from collections.abc import Iterator

import grpc

from takeback.plan.v1 import (
    decision_pb2,
    decision_pb2_grpc,
    plan_pb2,
    plan_pb2_grpc,
)
from takeback.plan.v1.history_pb2 import Event
from takeback_plan.commands.creating import Creating
from takeback_plan.commands.desk import Call, Desk
from takeback_plan.commands.steering import Steering
from takeback_plan.store.plans import PlanStore
from takeback_shared.rpc.servicer import servicer

Context = grpc.ServicerContext
_OUTPUT_PIECE_BYTES = 256 << 10


@servicer
class Plans(plan_pb2_grpc.PlanServiceServicer):
    def __init__(self, store: PlanStore, desk: Desk, creating: Creating, steering: Steering) -> None:
        self._store = store
        self._desk = desk
        self._creating = creating
        self._steering = steering

    def CreatePlan(self, request: plan_pb2.CreatePlanRequest, context: Context) -> plan_pb2.CreatePlanResponse:
        return plan_pb2.CreatePlanResponse(plan=self._creating.create(Call(request, context), request))

    def OpenPlan(self, request: plan_pb2.OpenPlanRequest, context: Context) -> plan_pb2.OpenPlanResponse:
        return plan_pb2.OpenPlanResponse(plan=self._creating.create(Call(request, context), request))

    def GetPlan(self, request: plan_pb2.GetPlanRequest, context: Context) -> plan_pb2.GetPlanResponse:
        plan = self._store.read(request.plan_id)
        if request.wait:
            plan = self._desk.wait(Call(request, context), Event(plan_id=plan.view.plan_id))
        return plan_pb2.GetPlanResponse(plan=plan.view)

    def GetPlanDefinition(
        self, request: plan_pb2.GetPlanDefinitionRequest, context: Context
    ) -> plan_pb2.GetPlanDefinitionResponse:
        plan_id = self._store.read(request.plan_id).view.plan_id
        return plan_pb2.GetPlanDefinitionResponse(definition=self._store.definition(plan_id))

    def ListPlans(self, request: plan_pb2.ListPlansRequest, context: Context) -> plan_pb2.ListPlansResponse:
        plans, token = self._store.page(request)
        return plan_pb2.ListPlansResponse(plans=plans, next_page_token=token)

    def ExecutePlan(self, request: plan_pb2.ExecutePlanRequest, context: Context) -> plan_pb2.ExecutePlanResponse:
        return self._steering.execute(Call(request, context), request.plan_id)

    def ApplyPlan(self, request: plan_pb2.ApplyPlanRequest, context: Context) -> plan_pb2.ApplyPlanResponse:
        return plan_pb2.ApplyPlanResponse(plan=self._steering.apply(Call(request, context), request))

    def CancelPlan(self, request: plan_pb2.CancelPlanRequest, context: Context) -> plan_pb2.CancelPlanResponse:
        return plan_pb2.CancelPlanResponse(plan=self._steering.cancel(Call(request, context), request.plan_id))


@servicer
class Decisions(decision_pb2_grpc.DecisionServiceServicer):
    def __init__(self, store: PlanStore, steering: Steering) -> None:
        self._store = store
        self._steering = steering

    def SubmitStep(self, request: decision_pb2.SubmitStepRequest, context: Context) -> decision_pb2.SubmitStepResponse:
        decision, plan = self._steering.step(Call(request, context), request)
        return decision_pb2.SubmitStepResponse(decision=decision, plan=plan)

    def ApproveDecision(
        self, request: decision_pb2.ApproveDecisionRequest, context: Context
    ) -> decision_pb2.ApproveDecisionResponse:
        decision, plan = self._steering.answer(Call(request, context), request)
        return decision_pb2.ApproveDecisionResponse(decision=decision, plan=plan)

    def RejectDecision(
        self, request: decision_pb2.RejectDecisionRequest, context: Context
    ) -> decision_pb2.RejectDecisionResponse:
        decision, plan = self._steering.answer(Call(request, context), request)
        return decision_pb2.RejectDecisionResponse(decision=decision, plan=plan)

    def GetDecision(
        self, request: decision_pb2.GetDecisionRequest, context: Context
    ) -> decision_pb2.GetDecisionResponse:
        with self._store.history() as history:
            decision = history.shown(history.decision(request.decision_id))
            return decision_pb2.GetDecisionResponse(decision=decision, runs=history.runs_of(decision.decision_id))

    def ListDecisions(
        self, request: decision_pb2.ListDecisionsRequest, context: Context
    ) -> decision_pb2.ListDecisionsResponse:
        plan_id = self._store.read(request.plan_id).view.plan_id
        with self._store.history() as history:
            decisions, token = history.page(
                plan_id, superseded=request.include_superseded, size=request.page_size, token=request.page_token
            )
        return decision_pb2.ListDecisionsResponse(decisions=decisions, next_page_token=token)

    def ReadOutput(
        self, request: decision_pb2.ReadOutputRequest, context: Context
    ) -> Iterator[decision_pb2.ReadOutputResponse]:
        with self._store.history() as history:
            output = history.output(history.run(request.run_id))
        for start in range(0, len(output), _OUTPUT_PIECE_BYTES):
            yield decision_pb2.ReadOutputResponse(data=output[start : start + _OUTPUT_PIECE_BYTES])
