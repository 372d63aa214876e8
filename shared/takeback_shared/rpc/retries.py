"""When a failed call is sent again.

gRPC's own retries are switched off. With them, a stream whose server dies as it starts can get its status and still
never end, whatever its deadline (grpcio 1.86).
"""

from __future__ import annotations

import os
import random
import threading
import time
from collections.abc import Callable
from typing import Any

import grpc

from takeback_shared.errors import NO_RETRY

PAUSE_SECONDS: tuple[float, ...] = (0.1, 0.2, 0.4, 0.8)


class Attempts:
    """The attempts of one call, which share its timeout."""

    def __init__(
        self, timeout: float, closed: threading.Event, on_unavailable: Callable[[grpc.RpcError], None] | None
    ) -> None:
        self._on_unavailable = on_unavailable
        self._deadline = time.monotonic() + timeout
        self._closed = closed
        self._pauses = iter(PAUSE_SECONDS)

    def remaining(self) -> float:
        return self._deadline - time.monotonic()

    def allow_only_one(self) -> None:
        self._pauses = iter(())

    def pause_after(self, failure: grpc.RpcError) -> bool:
        """Returns whether to make another attempt, after waiting for it."""
        if failure.code() is not grpc.StatusCode.UNAVAILABLE:
            return False
        if self._on_unavailable:
            self._on_unavailable(failure)
        if NO_RETRY in (failure.trailing_metadata() or ()):
            return False
        pause = next(self._pauses, None)
        if pause is None:
            return False
        pause *= random.uniform(0.8, 1.2)
        if pause >= self.remaining():
            return False
        closed_meanwhile = self._closed.wait(pause)
        return not closed_meanwhile


def with_request_id(request: Any) -> Any:
    """A replica can die between doing the work and answering, so a mutation is only safe to retry with an id."""
    if getattr(request, "request_id", None) != "":
        return request
    copy = type(request)()
    copy.CopyFrom(request)
    copy.request_id = os.urandom(16).hex()
    return copy
