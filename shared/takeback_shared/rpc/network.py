"""A channel over TCP: TLS, a token on each call, and round robin over the replicas that answer."""

from __future__ import annotations

import functools
import json
import threading
import time
import weakref
from collections.abc import Mapping
from typing import Any

import grpc

from takeback_shared.auth.credentials import Credentials
from takeback_shared.auth.tls import channel_credentials
from takeback_shared.call_metadata import Metadata
from takeback_shared.rpc.addresses import target_of

PING_MILLISECONDS = 10_000
_LOOK_UP_SECONDS = 0.25
TCP_OPTIONS = {
    # A replica that is frozen or cut off closes no connection. Only a missed ping shows it.
    "grpc.keepalive_time_ms": PING_MILLISECONDS,
    "grpc.keepalive_timeout_ms": PING_MILLISECONDS,
    "grpc.http2.ping_timeout_ms": PING_MILLISECONDS,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    # A name is looked up again whenever a connection ends. By default that is put off for 30 s.
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    "grpc.service_config_disable_resolution": 1,
    # Despite its name, this is how long one attempt to connect may take.
    "grpc.min_reconnect_backoff_ms": 5000,
}


class NetworkChannel:
    """Stands in for a `grpc.Channel`, whose certificates could not be renewed."""

    def __init__(
        self, address: str, setting: str, credentials: Credentials, base_options: Mapping[str, Any], *, only_ready: bool
    ) -> None:
        target = target_of(address, setting)
        config: dict[str, object] = {"loadBalancingConfig": [{"round_robin": {}}]}
        if only_ready:
            config["healthCheckConfig"] = {"serviceName": ""}
        authority = credentials.tls_server_name or target.host
        options = {
            **base_options,
            **TCP_OPTIONS,
            "grpc.service_config": json.dumps(config),
            "grpc.default_authority": authority,
        }
        self._uri = target.uri
        self._options = list(options.items())
        self._token = credentials.token_source()
        self._tls = None
        if credentials.uses_tls:
            self._tls = channel_credentials(
                credentials.tls_cert_file, credentials.tls_key_file, credentials.tls_ca_file
            )
        self._lock = threading.Lock()
        self._closed = False
        self._opened_with = self._tls.get() if self._tls else None
        # Calls may still be running on the earlier ones. gRPC closes each once nothing refers to it.
        self._channels: weakref.WeakSet[grpc.Channel] = weakref.WeakSet()
        self._open()
        self.unary_unary = functools.partial(_Method, self, "unary_unary")
        self.unary_stream = functools.partial(_Method, self, "unary_stream")
        self.stream_unary = functools.partial(_Method, self, "stream_unary")
        self.stream_stream = functools.partial(_Method, self, "stream_stream")

    def current(self) -> grpc.Channel:
        """The channel for a new call, which is opened anew when the certificates have changed."""
        with self._lock:
            if self._tls and not self._closed:
                latest = self._tls.get()
                if latest is not self._opened_with:
                    self._opened_with = latest
                    self._open()
            return self._current

    def note_unavailable(self, failure: grpc.RpcError) -> None:
        """gRPC looks a name up only when a connection ends, so one to a replica that drains hides its successors."""
        if self._uri.startswith("dns:") and "backend unhealthy" in (failure.details() or ""):
            with self._lock:
                if not self._closed and time.monotonic() - self._open_time > _LOOK_UP_SECONDS:
                    self._open()

    def authorization(self) -> Metadata:
        token = self._token()
        return (("authorization", f"Bearer {token}"),) if token else ()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for channel in self._channels:
                channel.close()

    def _open(self) -> None:
        if self._opened_with is None:
            self._current = grpc.insecure_channel(self._uri, self._options)
        else:
            self._current = grpc.secure_channel(self._uri, self._opened_with, self._options)
        self._channels.add(self._current)
        self._open_time = time.monotonic()


class _Method:
    """One RPC, which each call makes on the channel that is current then."""

    def __init__(self, channel: NetworkChannel, kind: str, *args: Any, **kwargs: Any) -> None:
        self._channel = channel
        self._method_on = functools.lru_cache(1)(lambda inner: getattr(inner, kind)(*args, **kwargs))

    def __call__(self, request: Any, timeout: float, metadata: Metadata) -> Any:
        inner = self._channel.current()
        return self._start(inner, self._method_on(inner), request, timeout, metadata)

    def future(self, request: Any, timeout: float, metadata: Metadata) -> Any:
        inner = self._channel.current()
        return self._start(inner, self._method_on(inner).future, request, timeout, metadata)

    def _start(self, inner: grpc.Channel, method: Any, request: Any, timeout: float, metadata: Metadata) -> Any:
        result = method(request, timeout=timeout, metadata=metadata + self._channel.authorization())
        if isinstance(result, grpc.Call):
            vars(result)["channel"] = inner  # So that `close` finds it for as long as the call lasts.
        return result
