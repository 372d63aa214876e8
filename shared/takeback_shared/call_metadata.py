"""What a caller sends beside a request, and the hook through which telemetry adds to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from takeback_shared.errors import TakebackError

USER_KEY = "takeback-user-bin"
PLAN_KEY = "takeback-plan-id"
# The sandbox replica that a gateway is to pass the call on to.
REPLICA_KEY = "takeback-replica"

Metadata = tuple[tuple[str, str | bytes], ...]
# Is told that a call has ended, with its error if it failed.
OnEnd = Callable[[TakebackError | None], None]
# Is given a call's method as the call starts. Returns metadata to send with it, and perhaps an `OnEnd`.
Observer = Callable[[str], tuple[Metadata, OnEnd | None]]


def bearer_token(metadata: Mapping[str, Any]) -> str:
    scheme, _, token = metadata.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
