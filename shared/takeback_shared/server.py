"""Starts one service's gRPC server, with health, reflection and telemetry."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from takeback_shared.channels import MAX_MESSAGE_BYTES
from takeback_shared.errors import ResourceExhaustedError, abort
from takeback_shared.settings import ServiceSettings, SettingsError
from takeback_shared.telemetry import Telemetry

# Threads beyond those that admitted calls can hold: health checks and refusals never wait behind real work.
_SPARE_THREADS = 16
_GRACE_SECONDS = 5.0


class RunningService:
    """A service that answers at `address` until it is stopped."""

    def __init__(self, address: str, cleanup: ExitStack) -> None:
        self.address = address
        self._cleanup = cleanup

    def stop(self) -> None:
        """Undoes the service's start-up, in reverse order."""
        self._cleanup.close()


@contextmanager
def serving(settings: ServiceSettings, telemetry: Telemetry, servicers: Sequence[object]) -> Iterator[str]:
    """Serves subclasses of generated servicers, and yields the address. Leaving waits for running handlers."""
    # Each service has a pool of its own, because nested calls on a shared one deadlock.
    with ThreadPoolExecutor(settings.max_calls + settings.max_streams + _SPARE_THREADS, "rpc") as pool:
        server = grpc.server(
            pool,
            interceptors=[*telemetry.interceptors(), _Admission(settings, telemetry)],
            options=[("grpc.max_receive_message_length", MAX_MESSAGE_BYTES), ("grpc.so_reuseport", 0)],
        )
        names = [_register(servicer, server) for servicer in servicers]
        checks = health.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        for name in ("", *names):
            checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        address = _listen(server, settings.listen)
        server.start()
        try:
            yield address
        finally:
            checks.enter_graceful_shutdown()
            server.stop(_GRACE_SECONDS).wait()


def _register(servicer: object, server: grpc.Server) -> str:
    """Adds a servicer by its generated base class, and returns the service's full name."""
    base = next(cls for cls in type(servicer).__mro__ if cls.__module__.endswith("_pb2_grpc"))
    getattr(sys.modules[base.__module__], f"add_{base.__name__}_to_server")(servicer, server)
    return f"{base.__module__.rpartition('.')[0]}.{base.__name__.removesuffix('Servicer')}"


def _listen(server: grpc.Server, address: str) -> str:
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise SettingsError("listen", f"nothing can listen on {address}") from None
    return address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"


class _Admission(grpc.ServerInterceptor):
    """Refuses calls beyond the limits at once, instead of queueing them, and measures the rest."""

    def __init__(self, settings: ServiceSettings, telemetry: Telemetry) -> None:
        self._calls = threading.Semaphore(settings.max_calls)
        self._streams = threading.Semaphore(settings.max_streams)
        self._duration = telemetry.meter.create_histogram("takeback.rpc.duration", "s", "How long calls take")

    def intercept_service(self, continuation: Callable[..., Any], handler_call_details: Any) -> Any:
        handler = continuation(handler_call_details)
        method = handler_call_details.method
        if handler is None or not method.startswith("/takeback."):
            return handler
        kind = next(kind for kind in ("unary_unary", "unary_stream", "stream_unary") if getattr(handler, kind))
        behaviour = getattr(handler, kind)

        def call(request: Any, context: grpc.ServicerContext) -> Any:
            with self._admitted(self._calls, method, context):
                return behaviour(request, context)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with self._admitted(self._streams, method, context):
                yield from behaviour(request, context)

        return handler._replace(**{kind: stream if handler.response_streaming else call})

    @contextmanager
    def _admitted(self, places: threading.Semaphore, method: str, context: Any) -> Iterator[None]:
        if not places.acquire(blocking=False):
            abort(
                context, ResourceExhaustedError("OVERLOADED", "This replica is at its limit of calls. Try again soon.")
            )
        started = time.perf_counter()
        try:
            yield
        finally:
            places.release()
            code = context.code() or grpc.StatusCode.OK
            self._duration.record(time.perf_counter() - started, {"rpc.method": method, "rpc.status": code.name})
