"""Follows a plan's events, or all plans', across broken streams."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.plan.v1.history_pb2 import Event, StreamEventsRequest, StreamEventsResponse, WatchPlanRequest
from takeback.plan.v1.history_pb2_grpc import HistoryServiceStub
from takeback_client.resuming import resuming
from takeback_shared.rpc.channels import LONG_TIMEOUT


def watch_events(stub: HistoryServiceStub, plan_id: str, after: int, until_settled: bool) -> Iterator[Event]:
    """Yields each event after number `after` exactly once, in order."""
    request = WatchPlanRequest(plan_id=plan_id, after_number=after, until_settled=until_settled)
    for response in resuming(lambda: stub.WatchPlan(request, timeout=LONG_TIMEOUT)):
        request.after_number = response.event.number
        yield response.event


class EventStream(Iterator[StreamEventsResponse]):
    """Yields each item exactly once, with its `event`, `namespace` and `cursor`."""

    def __init__(self, stub: HistoryServiceStub, request: StreamEventsRequest, *, progress: bool) -> None:
        self._request = request
        self._progress = progress
        self._responses = resuming(lambda: stub.StreamEvents(request, timeout=LONG_TIMEOUT))

    @property
    def cursor(self) -> str:
        """Resumes after all that has been taken so far."""
        return self._request.after

    def __next__(self) -> StreamEventsResponse:
        while True:
            response: StreamEventsResponse = next(self._responses)
            self._request.after = response.cursor
            self._request.from_now = False
            if self._progress or response.HasField("event"):
                return response
