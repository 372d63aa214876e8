"""Passes on the calls that are meant for other services, so that a client needs one address.

A call goes on with its caller's token and never with this service's, so the service that it is for decides on it.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import grpc
from google.protobuf.message_factory import GetMessageClass

from takeback_shared.auth.principal import ALL_NAMESPACES, Namespaces, Role
from takeback_shared.call_context import ServedCall, served
from takeback_shared.call_metadata import PLAN_KEY, REPLICA_KEY, USER_KEY, bearer_token
from takeback_shared.errors import ResourceExhaustedError, SettingsError, TakebackError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import is_local
from takeback_shared.rpc.interceptor import Verify
from takeback_shared.rpc.peers import Peer, PeerChannels, tls_only
from takeback_shared.rpc.servicer import fail
from takeback_shared.rpc.slots import Slots
from takeback_shared.settings import ServiceSettings

_PEERS: tuple[Peer, ...] = ("checkpoint", "invariant", "sandbox")
_PASSED_ON = ("authorization", "traceparent", "tracestate", USER_KEY, PLAN_KEY)
# For a caller that sets no deadline.
_LONGEST_SECONDS = 365 * 86400.0


class _Route(NamedTuple):
    peer: Peer
    kind: str
    request: Any
    response: Any


class Gateway(grpc.ServerInterceptor):
    def __init__(self, settings: ServiceSettings, verify: Verify | None) -> None:
        addresses = [settings.listen, settings.sandbox_replica_address]
        addresses += [getattr(settings, f"{peer}_address") for peer in _PEERS]
        if any(map(is_local, addresses)):
            raise SettingsError("gateway", "it works only on TCP, since a service on a Unix socket checks no token")
        self._verify = verify
        self._routes = dict(_routes())
        self.services = sorted({method.split("/")[1] for method in self._routes})
        self.most_calls = settings.max_calls + settings.max_streams
        self._slots = Slots(self.most_calls)
        self._channels = PeerChannels(settings, tls_only(settings), _PEERS)

    def close(self) -> None:
        self._channels.close()

    def intercept_service(self, continuation: Callable[..., Any], handler_call_details: Any) -> Any:
        method = handler_call_details.method
        route = self._routes.get(method)
        if route is None:
            return continuation(handler_call_details)
        metadata = dict(handler_call_details.invocation_metadata)
        try:
            principal = self._verify(bearer_token(metadata)) if self._verify else None
        except TakebackError:
            return continuation(handler_call_details)  # That refuses it, with the reason.
        # Each name opens a channel, and only a service works on workspaces.
        if route.peer != "sandbox" or (principal and Role.SERVICE not in principal.roles):
            metadata.pop(REPLICA_KEY, None)
        team = principal.namespaces_with(principal.roles) if principal else ALL_NAMESPACES

        def call(request: Any, context: grpc.ServicerContext) -> Any:
            with self._passing_on(context, team):
                return self._send(method, route, metadata, request)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with self._passing_on(context, team):
                yield from self._send(method, route, metadata, request)

        make_handler = getattr(grpc, f"{route.kind}_rpc_method_handler")
        behaviour = stream if route.kind.endswith("stream") else call
        return make_handler(behaviour, route.request.FromString, route.response.SerializeToString)

    @contextmanager
    def _passing_on(self, context: grpc.ServicerContext, team: Namespaces) -> Iterator[None]:
        # With this, the call that is made ends with the one that is served, by its deadline or by cancellation.
        served.set(ServedCall(context, None, Namespaces(frozenset())))
        if not self._slots.take(team):
            full = ResourceExhaustedError(Reason.OVERLOADED, "This replica is at its limit of calls. Try again soon.")
            fail(context, full)
        try:
            yield
        except Exception as failure:  # noqa: BLE001
            fail(context, failure)
        finally:
            self._slots.give_back(team)

    def _send(self, method: str, route: _Route, metadata: Mapping[str, Any], request: Any) -> Any:
        channel = self._channels.channel(route.peer, metadata.get(REPLICA_KEY, ""))
        send = getattr(channel, route.kind)(method, route.request.SerializeToString, route.response.FromString)
        passed_on = tuple((key, metadata[key]) for key in _PASSED_ON if key in metadata)
        return send(request, timeout=_LONGEST_SECONDS, metadata=passed_on)


def _routes() -> Iterator[tuple[str, _Route]]:
    for peer in _PEERS:
        package = importlib.import_module(f"takeback.{peer}.v1")
        modules = [module.name for module in pkgutil.iter_modules(package.__path__) if module.name.endswith("_pb2")]
        for module in modules:
            file = importlib.import_module(f"{package.__name__}.{module}").DESCRIPTOR
            for service in file.services_by_name.values():
                for method in service.methods:
                    yield f"/{service.full_name}/{method.name}", _route(peer, method)


def _route(peer: Peer, method: Any) -> _Route:
    requests = "stream" if method.client_streaming else "unary"
    responses = "stream" if method.server_streaming else "unary"
    kind = f"{requests}_{responses}"
    return _Route(peer, kind, GetMessageClass(method.input_type), GetMessageClass(method.output_type))
