"""Channels on which every call has a deadline, only UNAVAILABLE is retried, and failures are `TakebackError`s."""

from __future__ import annotations

import json
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import grpc

from takeback_shared.calls import waiting_call
from takeback_shared.errors import CancelledError, FailedPreconditionError, TakebackError, from_rpc_error

if TYPE_CHECKING:
    from takeback_shared.credentials import Credentials

DEFAULT_TIMEOUT = 60.0
# For calls whose work grows with the user's data: opening a workspace, a snapshot, a restore, an Apply.
LONG_TIMEOUT = 6 * 3600.0
MAX_MESSAGE_BYTES = 16 << 20
USER_KEY = "takeback-user-bin"

Metadata = tuple[tuple[str, str | bytes], ...]
Finish = Callable[[TakebackError | None], None]
# Given a call's method as it starts, returns metadata to send with it, and perhaps what to call when it ends.
Observer = Callable[[str], tuple[Metadata, Finish | None]]

RETRIED = {
    "name": [{}],
    "retryPolicy": {
        "maxAttempts": 5,
        "initialBackoff": "0.1s",
        "maxBackoff": "1s",
        "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE"],
    },
}
OPTIONS: Mapping[str, Any] = {
    "grpc.service_config": json.dumps({"methodConfig": [RETRIED]}),
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,
}
# A call that can be cancelled costs 0.2 ms more. This one is in every decision twice, and cannot stop part way.
_NEVER_CANCELLED = "/takeback.sandbox.v1.TransferService/Capture"


def is_local(address: str) -> bool:
    """Whether the file system's permissions guard this address, instead of TLS and tokens."""
    return address.startswith("unix:")


def connect(
    service: str,
    address: str,
    metadata: Metadata = (),
    *,
    credentials: Credentials | None = None,
    observer: Observer | None = None,
    as_peer: bool = False,
    only_ready: bool = False,
    setting: str = "address",
) -> grpc.Channel:
    """Opens a channel to `service` for generated stubs, which sends `metadata` with each call.

    `only_ready` passes over replicas whose health is not SERVING. `setting` is blamed for a wrong address.
    """
    inner: Any
    if is_local(address):
        inner = grpc.insecure_channel(address, list(OPTIONS.items()))
    else:
        # Imported late: the command line's start-up counts, and it seldom needs these.
        from takeback_shared.credentials import Credentials
        from takeback_shared.network import NetworkChannel

        inner = NetworkChannel(address, setting, credentials or Credentials(), only_ready=only_ready)
    return cast(grpc.Channel, _Channel(service, inner, metadata, observer, as_peer))


class _Channel:
    """A call that a handler makes ends with the call that it serves, by deadline or by cancellation."""

    def __init__(self, service: str, inner: Any, metadata: Metadata, observer: Observer | None, as_peer: bool) -> None:
        self._service = service
        self._inner = inner
        self._metadata = metadata
        self._observer = observer
        self._as_peer = as_peer

    def close(self) -> None:
        self._inner.close()

    def unary_unary(self, name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        return self._single(name, self._inner.unary_unary(name, *args, **kwargs))

    def unary_stream(self, name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        method = self._inner.unary_stream(name, *args, **kwargs)

        def call(request: Any, timeout: float = DEFAULT_TIMEOUT, metadata: Metadata = ()) -> ResponseStream:
            upstream = waiting_call()
            options, finish = self._begin(name, upstream, timeout, metadata)
            responses = method(request, **options)
            if upstream:
                _tie(responses, upstream)
            return ResponseStream(responses, self._error, finish)

        return call

    def stream_unary(self, name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        send = self._single(name, self._inner.stream_unary(name, *args, **kwargs))

        def call(requests: Iterator[Any], **kwargs: Any) -> Any:
            # gRPC drains the iterator on its own thread and would only log what it raises. The stream ends early
            # instead, which the receiver refuses for want of its closing mark, and the cause is raised here.
            failures: list[BaseException] = []

            def guarded() -> Iterator[Any]:
                try:
                    yield from requests
                except GeneratorExit:
                    raise  # gRPC dropped the stream, because the call has ended.
                except BaseException as failure:  # noqa: BLE001
                    failures.append(failure)

            try:
                return send(guarded(), **kwargs)
            finally:
                if failures:
                    raise failures[0]

        return call

    def _single(self, name: str, method: Any) -> Callable[..., Any]:
        def call(request: Any, timeout: float = DEFAULT_TIMEOUT, metadata: Metadata = ()) -> Any:
            upstream = waiting_call()
            options, finish = self._begin(name, upstream, timeout, metadata)
            error: TakebackError | None = None
            try:
                if upstream is None or name == _NEVER_CANCELLED:
                    return method(request, **options)
                future = method.future(request, **options)
                _tie(future, upstream)
                return future.result()
            except grpc.FutureCancelledError:
                error = abandoned()
            except grpc.RpcError as failure:
                error = self._error(failure)
            finally:
                if finish:
                    finish(error)
            raise error

        return call

    def _begin(
        self, name: str, upstream: grpc.ServicerContext | None, timeout: float, metadata: Metadata
    ) -> tuple[dict[str, Any], Finish | None]:
        if upstream:
            if not upstream.is_active():
                raise abandoned()
            timeout = min(timeout, upstream.time_remaining())
        observed, finish = self._observer(name) if self._observer else ((), None)
        return {"timeout": timeout, "metadata": self._metadata + metadata + observed}, finish

    def _error(self, failure: grpc.RpcError) -> TakebackError:
        error = from_rpc_error(failure, self._service)
        if self._as_peer and (error.code is grpc.StatusCode.UNAUTHENTICATED or error.reason == "ROLE_NOT_ALLOWED"):
            # Passed on as it is, it would tell the user that their own token is at fault.
            return FailedPreconditionError(
                "SERVICE_TOKEN_REFUSED",
                f"The {self._service} service refused another service's token ({error.reason}). "
                "Have the services given a valid token with the role service, then try again.",
            )
        return error


def abandoned() -> CancelledError:
    return CancelledError("CANCELLED", "The caller stopped waiting, so the work was given up. Send it again.")


def _tie(downstream: Any, upstream: grpc.ServicerContext) -> None:
    # A strong reference would keep each response until the handler ends, and keep a dropped stream running.
    reference = weakref.ref(downstream)

    def cancel() -> None:
        if (call := reference()) is not None:
            call.cancel()

    if not upstream.add_callback(cancel):
        cancel()


class ResponseStream:
    """A server's stream of responses. Dropping it cancels the call."""

    def __init__(self, call: Any, explain: Callable[[grpc.RpcError], TakebackError], finish: Finish | None) -> None:
        self._call = call
        self._explain = explain
        self._finish = finish

    def __iter__(self) -> ResponseStream:
        return self

    def __next__(self) -> Any:
        try:
            return next(self._call)
        except StopIteration:
            self._end(None)
            raise
        except grpc.RpcError as failure:
            error = self._explain(failure)
            self._end(error)
            raise error from None

    def __del__(self) -> None:
        self._end(None)

    def cancel(self) -> None:
        self._call.cancel()

    def _end(self, error: TakebackError | None) -> None:
        finish, self._finish = self._finish, None
        if finish:
            finish(error)
