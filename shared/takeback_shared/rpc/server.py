"""Starts one service's gRPC server, with health and reflection, and drains it when it stops."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import grpc
from grpc_health.v1.health import SERVICE_NAME as HEALTH_SERVICE
from grpc_health.v1.health_pb2_grpc import add_HealthServicer_to_server
from grpc_reflection.v1alpha import reflection

from takeback_shared.auth.permissions import Finder
from takeback_shared.errors import SettingsError
from takeback_shared.rpc.addresses import split_address
from takeback_shared.rpc.channels import MAX_MESSAGE_BYTES, is_local
from takeback_shared.rpc.gateway import Gateway
from takeback_shared.rpc.health import Health
from takeback_shared.rpc.interceptor import AdmissionInterceptor, Verify
from takeback_shared.settings import ServiceSettings
from takeback_shared.telemetry.providers import Telemetry

# Threads beyond those that admitted calls can hold: health checks and refusals never wait behind real work.
_SPARE_THREADS = 16
# Of its grace, a server that lingers keeps this much for the last calls that it takes.
_LAST_CALLS_SECONDS = 5
_OPTIONS = {"grpc.max_receive_message_length": MAX_MESSAGE_BYTES, "grpc.so_reuseport": 0}
_NETWORK_OPTIONS = {
    # Callers ping every 10 s, and gRPC would hang up on that by default.
    "grpc.http2.min_ping_interval_without_data_ms": 5000,
    "grpc.keepalive_permit_without_calls": 1,
    # The server's own pings end the calls of a caller that has vanished.
    "grpc.keepalive_time_ms": 60_000,
    "grpc.http2.max_pings_without_data": 0,
}
log = logging.getLogger(__name__)


class RunningService:
    """A service that answers at `address` until it is stopped."""

    def __init__(self, address: str, cleanup: ExitStack) -> None:
        self.address = address
        self._cleanup = cleanup

    def stop(self) -> None:
        """Undoes the service's start-up, in reverse order."""
        self._cleanup.close()


@contextmanager
def serving(
    settings: ServiceSettings,
    telemetry: Telemetry,
    servicers: Sequence[object],
    *,
    finders: Mapping[str, Finder] | None = None,
    ready: Callable[[], object] | None = None,
    drain: Callable[[], object] | None = None,
    linger: Callable[[float], object] | None = None,
    as_gateway: bool = False,
) -> Iterator[str]:
    """Serves subclasses of generated servicers, and yields the address. Leaving waits for running handlers.

    `finders` look up each kind of id, other than a plan's, that the service takes from agents. `ready` raises while
    the replica should get no new work; it is not asked on a Unix socket that no probe watches. `drain` runs on leaving,
    once health is NOT_SERVING and while calls are still served. So does `linger`, for at most the seconds that it is
    given, which come out of the running calls' grace.
    """
    local = is_local(settings.listen)
    options = dict(_OPTIONS)
    interceptors: list[Any] = []
    if local:
        _refuse_tcp_settings(settings)
        tls = None
        verify = None
    else:
        _require_tcp_settings(settings)
        tls = _tls_credentials(settings)
        verify, interceptors = _token_check(settings)
        options |= _NETWORK_OPTIONS
        options["grpc.max_connection_age_ms"] = int(settings.connection_age_seconds * 1000)
    with ExitStack() as stack:
        # Each service has a pool of its own, because nested calls on a shared one deadlock.
        threads = settings.max_calls + settings.max_streams + settings.max_process_streams + _SPARE_THREADS
        passed_on = []
        if as_gateway:
            gateway = stack.enter_context(closing(Gateway(settings, verify)))
            interceptors.append(gateway)
            threads += gateway.most_calls
            passed_on = gateway.services
        pool = stack.enter_context(ThreadPoolExecutor(threads, "rpc"))
        interceptors.append(AdmissionInterceptor(settings, telemetry, verify, finders or {}))
        server = grpc.server(pool, interceptors=interceptors, options=list(options.items()))
        names = [_register(servicer, server) for servicer in servicers]
        health = Health(names)
        add_HealthServicer_to_server(health.servicer, server)
        reflection.enable_server_reflection([*names, *passed_on, HEALTH_SERVICE, reflection.SERVICE_NAME], server)
        if ready and (settings.health_listen or not local):
            stack.enter_context(health.following(ready))
        if settings.health_listen:
            stack.enter_context(_serving_probes(health, settings.health_listen))
        address = _listen(server, "listen", settings.listen, tls)
        server.start()
        # On leaving, these run from the last to the first.
        stack.callback(_stop, server, settings.shutdown_grace_seconds, linger)
        if drain:
            stack.callback(drain)
        stack.callback(time.sleep, settings.shutdown_delay_seconds)
        stack.callback(health.withdraw)
        yield address


def _stop(server: grpc.Server, grace_seconds: float, linger: Callable[[float], object] | None) -> None:
    deadline = time.monotonic() + grace_seconds
    if linger:
        linger(grace_seconds - _LAST_CALLS_SECONDS)
    server.stop(max(deadline - time.monotonic(), 0)).wait()


def _refuse_tcp_settings(settings: ServiceSettings) -> None:
    """A guard that is set must be enforced or refused, never passed over."""
    for name in ("token_keys_file", "token_issuers_file", "tls_client_ca_file"):
        if getattr(settings, name):
            raise SettingsError(name, "it works only on TCP, and a Unix socket is guarded by its permissions")


def _require_tcp_settings(settings: ServiceSettings) -> None:
    def allow_without(name: str, guard: str, *, others_need_it: bool) -> None:
        if others_need_it:
            raise SettingsError(name, "it is required by the other settings that are given")
        if not settings.insecure:
            raise SettingsError(name, "it is required on TCP, unless TAKEBACK_INSECURE is true")
        log.warning("Serving on TCP without %s", guard)

    if not settings.tls_cert_file:
        allow_without("tls_cert_file", "TLS", others_need_it=bool(settings.tls_key_file or settings.tls_client_ca_file))
    if not settings.checks_tokens:
        allow_without("token_keys_file", "tokens", others_need_it=bool(settings.revoked_tokens_file))


def _tls_credentials(settings: ServiceSettings) -> grpc.ServerCredentials | None:
    # Imported late, here and below: a local daemon needs neither, and they would slow its start.
    from takeback_shared.auth.tls import server_credentials

    if not settings.tls_cert_file:
        return None
    return server_credentials(settings.tls_cert_file, settings.tls_key_file, settings.tls_client_ca_file)


def _token_check(settings: ServiceSettings) -> tuple[Verify | None, list[Any]]:
    """With the interceptors that must come before any check."""
    from takeback_shared.auth.issued_tokens import IssuedTokens
    from takeback_shared.auth.tokens import Verifier
    from takeback_shared.rpc.key_wait import KeyWaitInterceptor

    if not settings.checks_tokens:
        return None, []
    if not settings.token_issuers_file:
        return Verifier(settings.token_keys_file, settings.revoked_tokens_file).verify, []
    issued = IssuedTokens(settings.token_issuers_file)
    verifier = Verifier(settings.token_keys_file, settings.revoked_tokens_file, issued.grant)
    return verifier.verify, [KeyWaitInterceptor(issued)]


@contextmanager
def _serving_probes(health: Health, address: str) -> Iterator[None]:
    """Kubernetes' gRPC probes cannot use TLS, so health alone is served again, on threads of its own."""
    with ThreadPoolExecutor(4, "probe") as pool:
        server = grpc.server(pool, options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 4096)])
        add_HealthServicer_to_server(health.servicer, server)
        _listen(server, "health_listen", address, None)
        server.start()
        try:
            yield
        finally:
            server.stop(None).wait()


def _register(servicer: object, server: grpc.Server) -> str:
    """Adds a servicer by its generated base class, and returns the service's full name."""
    base = next(cls for cls in type(servicer).__mro__ if cls.__module__.endswith("_pb2_grpc"))
    getattr(sys.modules[base.__module__], f"add_{base.__name__}_to_server")(servicer, server)
    package = base.__module__.rpartition(".")[0]
    return f"{package}.{base.__name__.removesuffix('Servicer')}"


def _listen(server: grpc.Server, setting: str, address: str, tls: grpc.ServerCredentials | None) -> str:
    host = None if is_local(address) else split_address(address, setting).host
    try:
        port = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except RuntimeError:
        raise SettingsError(setting, f"nothing can listen on {address}") from None
    return f"{host}:{port}" if host else address
