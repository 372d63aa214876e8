"""Channels on which every call has a deadline, only UNAVAILABLE is retried, and failures are `TakebackError`s."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import grpc

from takeback_shared.errors import from_rpc_error

DEFAULT_TIMEOUT = 60.0
# For calls whose work grows with the user's data: opening a workspace, a snapshot, a restore, an Apply.
LONG_TIMEOUT = 6 * 3600.0
MAX_MESSAGE_BYTES = 16 << 20
USER_KEY = "takeback-user-bin"

Metadata = tuple[tuple[str, str | bytes], ...]

_RETRY_POLICY = {
    "maxAttempts": 5,
    "initialBackoff": "0.1s",
    "maxBackoff": "1s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
_OPTIONS: Sequence[tuple[str, Any]] = (
    ("grpc.service_config", json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": _RETRY_POLICY}]})),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)


def connect(
    service: str,
    address: str,
    metadata: Metadata = (),
    instrument: Callable[[grpc.Channel], grpc.Channel] = lambda channel: channel,
) -> grpc.Channel:
    """Opens a channel to `service` for generated stubs, which sends `metadata` with each call."""
    return cast(grpc.Channel, _Channel(service, instrument(grpc.insecure_channel(address, _OPTIONS)), metadata))


class _Channel:
    def __init__(self, service: str, inner: grpc.Channel, metadata: Metadata) -> None:
        self._service = service
        self._inner = inner
        self._metadata = metadata

    def close(self) -> None:
        self._inner.close()

    def unary_unary(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        return self._checked(self._inner.unary_unary(*args, **kwargs))

    def unary_stream(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        start = self._checked(self._inner.unary_stream(*args, **kwargs))
        return lambda *args, **kwargs: ResponseStream(start(*args, **kwargs), self._service)

    def stream_unary(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        send = self._checked(self._inner.stream_unary(*args, **kwargs))

        def call(requests: Iterator[Any], **kwargs: Any) -> Any:
            # gRPC drains the iterator on its own thread and would only log what it raises. The stream ends early
            # instead, which the receiver refuses for want of its closing mark, and the cause is raised here.
            failures: list[Exception] = []

            def guarded() -> Iterator[Any]:
                try:
                    yield from requests
                except Exception as failure:  # noqa: BLE001
                    failures.append(failure)

            try:
                return send(guarded(), **kwargs)
            finally:
                if failures:
                    raise failures[0]

        return call

    def _checked(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(request: Any, timeout: float = DEFAULT_TIMEOUT, metadata: Metadata = ()) -> Any:
            try:
                return method(request, timeout=timeout, metadata=self._metadata + metadata)
            except grpc.RpcError as failure:
                raise from_rpc_error(failure, self._service) from None

        return call


class ResponseStream:
    """A server's stream of responses. Dropping it cancels the call."""

    def __init__(self, call: Any, service: str) -> None:
        self._call = call
        self._service = service

    def __iter__(self) -> ResponseStream:
        return self

    def __next__(self) -> Any:
        try:
            return next(self._call)
        except grpc.RpcError as failure:
            raise from_rpc_error(failure, self._service) from None

    def cancel(self) -> None:
        self._call.cancel()
