"""Follows a plan's events across broken streams."""

from __future__ import annotations

import time
from collections.abc import Iterator

from takeback.plan.v1.history_pb2 import Event, WatchPlanRequest
from takeback.plan.v1.history_pb2_grpc import HistoryServiceStub
from takeback_shared.errors import CancelledError, DeadlineExceededError, UnavailableError
from takeback_shared.rpc.channels import LONG_TIMEOUT

# An outage is sat out for this many quick failures in a row, each of which gRPC has itself retried.
_MAX_FAILURES = 10
_HEALTHY_SECONDS = 10
_PAUSE_SECONDS = 0.2


def watch(stub: HistoryServiceStub, plan_id: str, after: int, until_settled: bool) -> Iterator[Event]:
    """Yields each event after number `after` exactly once, in order."""
    request = WatchPlanRequest(plan_id=plan_id, after_number=after, until_settled=until_settled)
    failures = 0
    while True:
        opened = time.monotonic()
        try:
            for response in stub.WatchPlan(request, timeout=LONG_TIMEOUT):
                request.after_number, failures = response.event.number, 0
                yield response.event
            return
        except (UnavailableError, DeadlineExceededError, CancelledError):
            failures = 1 if time.monotonic() - opened > _HEALTHY_SECONDS else failures + 1
            if failures == _MAX_FAILURES:
                raise
            time.sleep(_PAUSE_SECONDS)
