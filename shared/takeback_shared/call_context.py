"""What the present thread is working on: the call that it serves, and the plan that this is for."""

from __future__ import annotations

import threading
from contextvars import ContextVar

import grpc

from takeback_shared.auth.principal import Namespaces, Principal
from takeback_shared.errors import PermissionDeniedError
from takeback_shared.reasons import Reason


class ServedCall:
    def __init__(self, context: grpc.ServicerContext, principal: Principal | None, namespaces: Namespaces) -> None:
        self.context = context
        self.principal = principal
        self.namespaces = namespaces
        self.reason = ""
        """The reason of the error that the call ended with."""
        self.thread = threading.get_ident()


# gRPC gives each call a context of its own, so these need no resetting.
served: ContextVar[ServedCall | None] = ContextVar("served", default=None)
current_plan: ContextVar[str] = ContextVar("current_plan", default="")


def allowed_namespaces() -> Namespaces:
    """The namespaces in which the caller holds a role for the RPC that is being served. Without tokens, all."""
    call = served.get()
    if call is None:
        raise RuntimeError("No call is being served, so there is no caller to ask about.")
    return call.namespaces


def require_namespace(namespace: str, what: str) -> None:
    """An empty namespace stands for what is shared between them. `what` names that, for the refusal."""
    allowed = allowed_namespaces()
    if namespace not in allowed:
        raise PermissionDeniedError(
            Reason.NAMESPACE_NOT_ALLOWED,
            f"This token may do that only in {', '.join(sorted(allowed.names))}, which leaves out {what}. "
            "Keep to those, or use a token that is not held to any namespace.",
        )


def waiting_call() -> grpc.ServicerContext | None:
    """The call whose handler this thread runs. Work that a handler passes to another thread outlives the call."""
    call = served.get()
    if call is None or call.thread != threading.get_ident():
        return None
    return call.context
