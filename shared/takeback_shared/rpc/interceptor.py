"""What every call passes on its way to a handler: its token, its permission, a free slot, and its telemetry."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import grpc

from takeback_shared.auth.permissions import PERMISSIONS, Finder, authorize, restrict_to_plan
from takeback_shared.auth.principal import ALL_NAMESPACES, Namespaces, Principal, Role
from takeback_shared.call_context import ServedCall, current_plan, served
from takeback_shared.call_metadata import PLAN_KEY, bearer_token
from takeback_shared.errors import ResourceExhaustedError, TakebackError
from takeback_shared.ids import is_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import fail
from takeback_shared.rpc.slots import Slots
from takeback_shared.rpc.tenancy import NamespaceGuard
from takeback_shared.settings import ServiceSettings
from takeback_shared.telemetry.providers import SECONDS_BUCKETS, Telemetry, end_call

Verify = Callable[[str], Principal]
_HEALTH = "/grpc.health.v1.Health/"
_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
# These last as long as a process or a person likes, and must leave room for the streams that make checkpoints.
_PROCESS_SERVICES = (
    "/takeback.plan.v1.StepProcessService/",
    "/takeback.plan.v1.ProgramService/",
    "/takeback.sandbox.v1.ProcessService/",
)
# Each wrapped program always has one of these waiting, so it counts as a process's stream.
_LONG_POLL = "/takeback.sandbox.v1.BoundaryService/NextBoundary"
# The other codes are answers about the request, and no fault of the server's.
_SERVER_FAULTS = {"UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"}
log = logging.getLogger(__name__)


class AdmissionInterceptor(grpc.ServerInterceptor):
    """Refuses a call at once or runs it: nothing queues. Without `verify`, whoever can connect may do anything."""

    def __init__(
        self, settings: ServiceSettings, telemetry: Telemetry, verify: Verify | None, finders: Mapping[str, Finder]
    ) -> None:
        self._call_slots = Slots(settings.max_calls)
        self._stream_slots = Slots(settings.max_streams)
        self._process_stream_slots = Slots(settings.max_process_streams)
        self._telemetry = telemetry
        self._verify = verify
        self._finders = finders
        self._duration = telemetry.meter.create_histogram(
            "takeback.rpc.duration", "s", "How long calls take", explicit_bucket_boundaries_advisory=SECONDS_BUCKETS
        )
        self._running = telemetry.meter.create_up_down_counter("takeback.rpc.active", "{call}", "Calls being served")

    def intercept_service(self, continuation: Callable[..., Any], handler_call_details: Any) -> Any:
        method = handler_call_details.method
        handler = continuation(handler_call_details)
        if method.startswith(_HEALTH):
            return handler
        metadata = dict(handler_call_details.invocation_metadata)
        principal = None
        namespaces = ALL_NAMESPACES
        try:
            if self._verify:
                principal = self._verify(bearer_token(metadata))
            # A method that is not served stays UNIMPLEMENTED, which tools take as their cue to try older reflection.
            if principal and handler:
                namespaces = authorize(principal, method)
        except TakebackError as refusal:
            # A caller's own name for a method must not become a label or reach the log.
            label = method if handler else "/_OTHER"
            return self._refusing(label, metadata, principal, refusal)
        if handler is None:
            return None
        return self._serving(handler, method, metadata, principal, namespaces)

    def _refusing(
        self, method: str, metadata: Mapping[str, Any], principal: Principal | None, refusal: TakebackError
    ) -> Any:
        def refuse(_requests: Any, context: grpc.ServicerContext) -> Any:
            with self._observed(method, metadata, ServedCall(context, principal, Namespaces(frozenset())), None):
                raise refusal

        # A handler of streams starts without waiting for a request, and none is ever parsed.
        return grpc.stream_stream_rpc_method_handler(refuse)

    def _serving(
        self,
        handler: Any,
        method: str,
        metadata: Mapping[str, Any],
        principal: Principal | None,
        namespaces: Namespaces,
    ) -> Any:
        kind = next(kind for kind in _KINDS if getattr(handler, kind))
        behaviour = getattr(handler, kind)
        stream_slots = self._process_stream_slots if method.startswith(_PROCESS_SERVICES) else self._stream_slots
        call_slots = self._process_stream_slots if method == _LONG_POLL else self._call_slots

        def restricted(request: Any) -> Any:
            if principal is None:
                return request
            permission = PERMISSIONS[method]
            if Role.AGENT in principal.roles:
                restrict_to_plan(request, permission, principal.plan_id, self._finders)
            if namespaces.is_all:
                return request
            guard = NamespaceGuard(principal, namespaces, permission, self._finders)
            return map(guard.restrict, request) if handler.request_streaming else guard.restrict(request)

        def call(request: Any, context: grpc.ServicerContext) -> Any:
            with (
                self._observed(method, metadata, ServedCall(context, principal, namespaces), request),
                self._slot(call_slots, "call", namespaces),
            ):
                return behaviour(restricted(request), context)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with (
                self._observed(method, metadata, ServedCall(context, principal, namespaces), request),
                self._slot(stream_slots, "stream", namespaces),
            ):
                for response in behaviour(restricted(request), context):
                    if self._verify:
                        self._verify(bearer_token(metadata))  # A watch can outlast its token.
                    yield response

        return handler._replace(**{kind: stream if handler.response_streaming else call})

    @contextmanager
    def _slot(self, slots: Slots, kind: str, namespaces: Namespaces) -> Iterator[None]:
        if not slots.take(namespaces):
            limit = "its limit of calls" if namespaces.is_all else "the limit of calls that it gives to one team"
            raise ResourceExhaustedError(Reason.OVERLOADED, f"This replica is at {limit}. Try again soon.")
        self._running.add(1, {"kind": kind})
        try:
            yield
        finally:
            slots.give_back(namespaces)
            self._running.add(-1, {"kind": kind})

    @contextmanager
    def _observed(self, method: str, metadata: Mapping[str, Any], call: ServedCall, request: Any) -> Iterator[None]:
        started = time.perf_counter()
        served.set(call)
        current_plan.set(_plan_id(call.principal, request, metadata))
        span = self._telemetry.incoming(method, metadata) if self._telemetry.tracing else None
        try:
            yield
        except Exception as failure:
            if call.reason:
                raise  # The servicer has ended the call with its status.
            fail(call.context, failure)
        finally:
            code = _status(call.context)
            seconds = time.perf_counter() - started
            self._duration.record(seconds, {"rpc.method": method[1:], "rpc.response.status_code": code})
            _log(method, call, code, seconds)
            if span:
                end_call(span, code, call.reason, failed=code in _SERVER_FAULTS)


def _plan_id(principal: Principal | None, request: Any, metadata: Mapping[str, Any]) -> str:
    """The plan that a call is for, if its token, its request or its metadata gives a whole id."""
    named: str = getattr(request, "plan_id", "")
    if principal and principal.plan_id:
        named = principal.plan_id
    if is_id(named):
        return named
    passed_on: str = metadata.get(PLAN_KEY, "")
    return passed_on if is_id(passed_on) else ""


def _status(context: Any) -> str:
    if not context.is_active():
        return "CANCELLED" if context.time_remaining() else "DEADLINE_EXCEEDED"
    return str((context.code() or grpc.StatusCode.OK).name)


def _log(method: str, call: ServedCall, code: str, seconds: float) -> None:
    level = logging.WARNING if code in ("UNAUTHENTICATED", "PERMISSION_DENIED") else logging.DEBUG
    if log.isEnabledFor(level):
        fields = {"method": method[1:], "status": code, "reason": call.reason, "seconds": round(seconds, 6)}
        if call.principal:
            fields |= {"subject": call.principal.subject, "role": call.principal.describe_roles()}
        fields["peer"] = call.context.peer()
        log.log(level, "%s: %s", method[1:], call.reason or code, extra={"fields": fields})
