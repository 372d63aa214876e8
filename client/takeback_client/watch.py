"""Follows a plan's events across broken streams."""

from __future__ import annotations

import time
from collections.abc import Iterator

from takeback.plan.v1.history_pb2 import Event, WatchPlanRequest
from takeback.plan.v1.history_pb2_grpc import HistoryServiceStub
from takeback_shared.errors import CancelledError, DeadlineExceededError, UnavailableError
from takeback_shared.rpc.channels import LONG_TIMEOUT

# It gives up after this many failures in a row.
_MAX_FAILURES = 10
# A stream that lasted this long starts the count again.
_HEALTHY_SECONDS = 10
_PAUSE_SECONDS = 0.2


def watch_events(stub: HistoryServiceStub, plan_id: str, after: int, until_settled: bool) -> Iterator[Event]:
    """Yields each event after number `after` exactly once, in order."""
    request = WatchPlanRequest(plan_id=plan_id, after_number=after, until_settled=until_settled)
    failures = 0
    while True:
        opened = time.monotonic()
        try:
            for response in stub.WatchPlan(request, timeout=LONG_TIMEOUT):
                request.after_number = response.event.number
                failures = 0
                yield response.event
            return
        except (UnavailableError, DeadlineExceededError, CancelledError):
            if time.monotonic() - opened > _HEALTHY_SECONDS:
                failures = 0
            failures += 1
            if failures == _MAX_FAILURES:
                raise
            time.sleep(_PAUSE_SECONDS)
