"""One request that is being served."""

from __future__ import annotations

import time
from collections.abc import Callable

import grpc
from google.protobuf.message import Message

from takeback_shared.rpc.servicer import caller


class Call:
    """The request, who makes it, and how long they will wait."""

    def __init__(self, request: Message, context: grpc.ServicerContext) -> None:
        self.request = request
        self.by = caller(context)
        self._is_active: Callable[[], bool] = context.is_active
        self._until = time.monotonic()
        if not getattr(request, "detach", False):
            remaining = context.time_remaining() or float("inf")
            # The answer needs time to get there.
            self._until += max(remaining / 2, remaining - 1)

    def stop_waiting(self) -> None:
        self._until = time.monotonic()

    def seconds_left(self) -> float:
        if not self._is_active():
            return 0
        return self._until - time.monotonic()


class OwnCall(Call):
    """One that this service makes on a caller's behalf, and that goes on if the caller hangs up."""

    def __init__(self, request: Message, by: str, seconds: float) -> None:
        self.request = request
        self.by = by
        self._is_active = lambda: True
        self._until = time.monotonic() + seconds
