"""gRPC lets a handler run on after its caller has gone. This is how long work finds out, on any thread."""

from __future__ import annotations

import threading
from collections.abc import Callable

import grpc

from takeback_shared.rpc.channels import abandoned


class Caller:
    def __init__(self, context: grpc.ServicerContext) -> None:
        self._is_waiting: Callable[[], bool] = context.is_active

    def raise_if_gone(self) -> None:
        """Raises CANCELLED once the call has been cancelled, or is past its deadline."""
        if not self._is_waiting():
            raise abandoned()


class OwnWork(Caller):
    """Stands for the caller of what the service does by itself. It is gone once the service stops."""

    def __init__(self, stopping: threading.Event) -> None:
        self._is_waiting = lambda: not stopping.is_set()
