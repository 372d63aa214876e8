"""Servicers for looking back at a plan's work, and for taking it back."""

from __future__ import annotations

from collections.abc import Iterator

import grpc

from takeback.plan.v1 import (
    history_pb2,
    history_pb2_grpc,
    revision_pb2,
    revision_pb2_grpc,
)
from takeback_plan.commands.deriving import Deriving
from takeback_plan.commands.desk import Call
from takeback_plan.commands.inspecting import Inspecting
from takeback_plan.commands.revising import Revising
from takeback_plan.store.plans import PlanStore
from takeback_shared.rpc.paging import decode_token, number_key, page_size
from takeback_shared.rpc.servicer import servicer

Context = grpc.ServicerContext


@servicer
class Revisions(revision_pb2_grpc.RevisionServiceServicer):
    def __init__(self, revising: Revising, deriving: Deriving) -> None:
        self._revising = revising
        self._deriving = deriving

    def CreateCheckpoint(
        self, request: revision_pb2.CreateCheckpointRequest, context: Context
    ) -> revision_pb2.CreateCheckpointResponse:
        return self._revising.checkpoint(Call(request, context), request)

    def RollbackPlan(
        self, request: revision_pb2.RollbackPlanRequest, context: Context
    ) -> revision_pb2.RollbackPlanResponse:
        return self._revising.rollback(Call(request, context), request)

    def CorrectDecision(
        self, request: revision_pb2.CorrectDecisionRequest, context: Context
    ) -> revision_pb2.CorrectDecisionResponse:
        correction, plan = self._revising.correct(Call(request, context), request)
        return revision_pb2.CorrectDecisionResponse(correction=correction, plan=plan)

    def UndoDecision(
        self, request: revision_pb2.UndoDecisionRequest, context: Context
    ) -> revision_pb2.UndoDecisionResponse:
        correction, plan = self._revising.undo(Call(request, context), request)
        return revision_pb2.UndoDecisionResponse(correction=correction, plan=plan)

    def RebasePlan(self, request: revision_pb2.RebasePlanRequest, context: Context) -> revision_pb2.RebasePlanResponse:
        return revision_pb2.RebasePlanResponse(plan=self._revising.rebase(Call(request, context), request.plan_id))

    def ForkPlan(self, request: revision_pb2.ForkPlanRequest, context: Context) -> revision_pb2.ForkPlanResponse:
        return revision_pb2.ForkPlanResponse(plan=self._deriving.fork(Call(request, context), request))

    def RevertPlan(self, request: revision_pb2.RevertPlanRequest, context: Context) -> revision_pb2.RevertPlanResponse:
        return revision_pb2.RevertPlanResponse(plan=self._deriving.revert(Call(request, context), request))


@servicer
class Histories(history_pb2_grpc.HistoryServiceServicer):
    def __init__(self, store: PlanStore, inspecting: Inspecting, revising: Revising) -> None:
        self._store = store
        self._inspecting = inspecting
        self._revising = revising

    def WatchPlan(
        self, request: history_pb2.WatchPlanRequest, context: Context
    ) -> Iterator[history_pb2.WatchPlanResponse]:
        for event in self._inspecting.watch(request, context.is_active):
            yield history_pb2.WatchPlanResponse(event=event)

    def ListEvents(self, request: history_pb2.ListEventsRequest, context: Context) -> history_pb2.ListEventsResponse:
        plan_id = self._store.read(request.plan_id).view.plan_id
        after = decode_token(request.page_token, number_key) or 0
        events, token = self._store.events(plan_id, after, page_size(request.page_size))
        return history_pb2.ListEventsResponse(events=events, next_page_token=token)

    def BlameFile(self, request: history_pb2.BlameFileRequest, context: Context) -> history_pb2.BlameFileResponse:
        return self._inspecting.blame(request)

    def GetReview(self, request: history_pb2.GetReviewRequest, context: Context) -> history_pb2.GetReviewResponse:
        return self._inspecting.review(request)

    def ListAuthors(
        self, request: history_pb2.ListAuthorsRequest, context: Context
    ) -> Iterator[history_pb2.ListAuthorsResponse]:
        yield from self._inspecting.authors(request)

    def BisectPlan(self, request: history_pb2.BisectPlanRequest, context: Context) -> history_pb2.BisectPlanResponse:
        return self._revising.bisect(Call(request, context), request)
