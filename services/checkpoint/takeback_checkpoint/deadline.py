"""gRPC lets a handler run on after its caller has gone. This is how one finds out."""

from __future__ import annotations

import grpc

from takeback_shared.rpc.channels import LONG_TIMEOUT, abandoned


class Deadline:
    def __init__(self, context: grpc.ServicerContext) -> None:
        self._context = context

    def check(self) -> None:
        if not self._context.is_active():
            raise abandoned()

    def remaining(self) -> float:
        """The timeout for a call made on the caller's behalf."""
        self.check()
        return min(self._context.time_remaining(), LONG_TIMEOUT)
