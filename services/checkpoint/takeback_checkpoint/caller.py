"""gRPC lets a handler run on after its caller has gone. This is how long work finds out, on any thread."""

from __future__ import annotations

import grpc

from takeback_shared.rpc.channels import abandoned


class Caller:
    def __init__(self, context: grpc.ServicerContext) -> None:
        self._context = context

    def raise_if_gone(self) -> None:
        """Raises CANCELLED once the call has been cancelled, or is past its deadline."""
        if not self._context.is_active():
            raise abandoned()
