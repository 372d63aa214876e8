"""HistoryService: looking back at a plan's work."""

from __future__ import annotations

from collections.abc import Iterator

from grpc import ServicerContext

from takeback.plan.v1 import history_pb2 as pb
from takeback.plan.v1.history_pb2_grpc import HistoryServiceServicer
from takeback_plan.clients import ServiceClients
from takeback_plan.operations import bisect, blame, commits, events, review, watch
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.notifier import PlanNotifier
from takeback_plan.store.event_stream import EventStream
from takeback_shared.call_context import allowed_namespaces
from takeback_shared.rpc.paging import decode_token, number_key, page_size
from takeback_shared.rpc.servicer import servicer


@servicer
class HistoryServicer(HistoryServiceServicer):
    def __init__(self, dispatcher: CommandDispatcher, clients: ServiceClients, notifier: PlanNotifier) -> None:
        self._dispatcher = dispatcher
        self._store = dispatcher.store
        self._clients = clients
        self._notifier = notifier
        self._stream = EventStream(self._store.database)
        self._blame = blame.BlamePages(self._store, clients)

    def WatchPlan(self, request: pb.WatchPlanRequest, context: ServicerContext) -> Iterator[pb.WatchPlanResponse]:
        for event in watch.watch(self._store, self._notifier, request, context.is_active):
            yield pb.WatchPlanResponse(event=event)

    def ListEvents(self, request: pb.ListEventsRequest, context: ServicerContext) -> pb.ListEventsResponse:
        plan_id = self._store.read(request.plan_id).plan_id
        after = decode_token(request.page_token, number_key) or 0
        page, token = self._store.events(plan_id, after, page_size(request.page_size))
        return pb.ListEventsResponse(events=page, next_page_token=token)

    def StreamEvents(
        self, request: pb.StreamEventsRequest, context: ServicerContext
    ) -> Iterator[pb.StreamEventsResponse]:
        yield from events.stream_events(self._stream, self._notifier, request, allowed_namespaces(), context.is_active)

    def BlameFile(self, request: pb.BlameFileRequest, context: ServicerContext) -> pb.BlameFileResponse:
        return self._blame.page(request)

    def GetReview(self, request: pb.GetReviewRequest, context: ServicerContext) -> pb.GetReviewResponse:
        return review.review(self._dispatcher, Call(request, context), request)

    def ListAuthors(self, request: pb.ListAuthorsRequest, context: ServicerContext) -> Iterator[pb.ListAuthorsResponse]:
        yield from review.authors(self._store, self._clients, request)

    def ListCommits(self, request: pb.ListCommitsRequest, context: ServicerContext) -> Iterator[pb.ListCommitsResponse]:
        yield from commits.list_commits(self._store, self._clients, request)

    def BisectPlan(self, request: pb.BisectPlanRequest, context: ServicerContext) -> pb.BisectPlanResponse:
        return bisect.accept(self._dispatcher, Call(request, context), request)
