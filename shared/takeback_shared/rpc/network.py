"""A channel over TCP: TLS, a token on each call, and round robin over the replicas that answer."""

from __future__ import annotations

import functools
import json
import threading
from collections.abc import Mapping
from typing import Any

import grpc

from takeback_shared.auth.credentials import Credentials
from takeback_shared.auth.tls import channel_credentials
from takeback_shared.call_metadata import Metadata
from takeback_shared.rpc.addresses import target_of

PING_MILLISECONDS = 10_000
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
        # Calls may still be running on the earlier ones, which drop their connections once they are idle.
        self._channels = [self._open()]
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
                    self._channels.append(self._open())
            return self._channels[-1]

    def authorization(self) -> Metadata:
        token = self._token()
        return (("authorization", f"Bearer {token}"),) if token else ()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for channel in self._channels:
                channel.close()

    def _open(self) -> grpc.Channel:
        if self._opened_with is None:
            return grpc.insecure_channel(self._uri, self._options)
        return grpc.secure_channel(self._uri, self._opened_with, self._options)


class _Method:
    """One RPC, which each call makes on the channel that is current then."""

    def __init__(self, channel: NetworkChannel, kind: str, *args: Any, **kwargs: Any) -> None:
        self._channel = channel
        self._method_on = functools.lru_cache(1)(lambda inner: getattr(inner, kind)(*args, **kwargs))

    def __call__(self, request: Any, timeout: float, metadata: Metadata) -> Any:
        return self._start(self._method_on(self._channel.current()), request, timeout, metadata)

    def future(self, request: Any, timeout: float, metadata: Metadata) -> Any:
        return self._start(self._method_on(self._channel.current()).future, request, timeout, metadata)

    def _start(self, method: Any, request: Any, timeout: float, metadata: Metadata) -> Any:
        return method(request, timeout=timeout, metadata=metadata + self._channel.authorization())
