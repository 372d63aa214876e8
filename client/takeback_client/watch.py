"""Follows a plan's events across broken streams."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.plan.v1.history_pb2 import Event, WatchPlanRequest
from takeback.plan.v1.history_pb2_grpc import HistoryServiceStub
from takeback_client.resuming import resuming
from takeback_shared.rpc.channels import LONG_TIMEOUT


def watch_events(stub: HistoryServiceStub, plan_id: str, after: int, until_settled: bool) -> Iterator[Event]:
    """Yields each event after number `after` exactly once, in order."""
    request = WatchPlanRequest(plan_id=plan_id, after_number=after, until_settled=until_settled)
    for response in resuming(lambda: stub.WatchPlan(request, timeout=LONG_TIMEOUT)):
        request.after_number = response.event.number
        yield response.event
