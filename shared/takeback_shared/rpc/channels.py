"""Channels on which every call has a deadline, only UNAVAILABLE is retried, and failures are `TakebackError`s."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import grpc

from takeback_shared.call_context import waiting_call
from takeback_shared.errors import CancelledError, FailedPreconditionError, TakebackError, from_rpc_error
from takeback_shared.reasons import Reason
from takeback_shared.rpc.retries import Attempts, repeatable

if TYPE_CHECKING:
    from takeback_shared.auth.credentials import Credentials

DEFAULT_TIMEOUT = 60.0
# For calls whose work grows with the user's data: opening a workspace, a snapshot, a restore, an Apply.
LONG_TIMEOUT = 6 * 3600.0
MAX_MESSAGE_BYTES = 16 << 20
USER_KEY = "takeback-user-bin"

Metadata = tuple[tuple[str, str | bytes], ...]
Finish = Callable[[TakebackError | None], None]
# Given a call's method as it starts, returns metadata to send with it, and perhaps what to call when it ends.
Observer = Callable[[str], tuple[Metadata, Finish | None]]

OPTIONS: Mapping[str, Any] = {
    "grpc.enable_retries": 0,  # See `retries`.
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,
}
# A call that can be cancelled costs 0.2 ms more. This one is in every decision twice, and cannot stop part way.
_NEVER_CANCELLED = "/takeback.sandbox.v1.TransferService/Capture"
# A merge has neither a request id nor a condition, so a repeat would merge into its own result.
_NEVER_REPEATED = "/takeback.sandbox.v1.TransferService/Merge"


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
        from takeback_shared.auth.credentials import Credentials
        from takeback_shared.rpc.network import NetworkChannel

        inner = NetworkChannel(address, setting, credentials or Credentials(), only_ready=only_ready)
    return cast(grpc.Channel, _Channel(service, inner, metadata, observer, as_peer, adds_ids=not is_local(address)))


class _Channel:
    """A call that a handler makes ends with the call that it serves, by deadline or by cancellation."""

    def __init__(
        self, service: str, inner: Any, metadata: Metadata, observer: Observer | None, as_peer: bool, *, adds_ids: bool
    ) -> None:
        self._service = service
        self._inner = inner
        self._metadata = metadata
        self._observer = observer
        self._as_peer = as_peer
        self._adds_ids = adds_ids
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()
        self._inner.close()

    def unary_unary(self, name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        return self._single(name, self._inner.unary_unary(name, *args, **kwargs), can_resend=True)

    def unary_stream(self, name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        method = self._inner.unary_stream(name, *args, **kwargs)

        def call(request: Any, timeout: float = DEFAULT_TIMEOUT, metadata: Metadata = ()) -> ResponseStream:
            upstream = waiting_call()
            attempts, metadata, finish = self._begin(name, upstream, timeout, metadata)

            def start() -> Any:
                responses = method(request, timeout=attempts.remaining(), metadata=metadata)
                if upstream:
                    _tie(responses, upstream)
                return responses

            return ResponseStream(start, attempts, self._error, finish)

        return call

    def stream_unary(self, name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        send = self._single(name, self._inner.stream_unary(name, *args, **kwargs), can_resend=False)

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

    def _single(self, name: str, method: Any, *, can_resend: bool) -> Callable[..., Any]:
        """A stream of requests is used up by one attempt, so it is for this service's own caller to try again."""

        def attempt(request: Any, upstream: grpc.ServicerContext | None, **options: Any) -> Any:
            if upstream is None or name == _NEVER_CANCELLED:
                return method(request, **options)
            future = method.future(request, **options)
            _tie(future, upstream)
            return future.result()

        def call(request: Any, timeout: float = DEFAULT_TIMEOUT, metadata: Metadata = ()) -> Any:
            upstream = waiting_call()
            attempts, metadata, finish = self._begin(name, upstream, timeout, metadata)
            request = repeatable(request) if self._adds_ids else request
            error: TakebackError | None = None
            try:
                while True:
                    try:
                        return attempt(request, upstream, timeout=attempts.remaining(), metadata=metadata)
                    except grpc.RpcError as failure:
                        if not (can_resend and attempts.pause_after(failure)):
                            raise
            except grpc.FutureCancelledError:
                error = abandoned()
            except grpc.RpcError as failure:
                error = self._error(failure, caller_may_retry=not can_resend and name != _NEVER_REPEATED)
            finally:
                if finish:
                    finish(error)
            raise error

        return call

    def _begin(
        self, name: str, upstream: grpc.ServicerContext | None, timeout: float, metadata: Metadata
    ) -> tuple[Attempts, Metadata, Finish | None]:
        if upstream:
            if not upstream.is_active():
                raise abandoned()
            timeout = min(timeout, upstream.time_remaining())
        observed, finish = self._observer(name) if self._observer else ((), None)
        return Attempts(timeout, self._closed), self._metadata + metadata + observed, finish

    def _error(self, failure: grpc.RpcError, *, caller_may_retry: bool = False) -> TakebackError:
        error = from_rpc_error(failure, self._service, caller_may_retry=caller_may_retry)
        if self._as_peer and (error.code is grpc.StatusCode.UNAUTHENTICATED or error.reason == Reason.ROLE_NOT_ALLOWED):
            # Passed on as it is, it would tell the user that their own token is at fault.
            return FailedPreconditionError(
                Reason.SERVICE_TOKEN_REFUSED,
                f"The {self._service} service refused another service's token ({error.reason}). "
                "Have the services given a valid token with the role service, then try again.",
            )
        return error


def abandoned() -> CancelledError:
    return CancelledError(Reason.CANCELLED, "The caller stopped waiting, so the work was given up. Send it again.")


def _tie(downstream: Any, upstream: grpc.ServicerContext) -> None:
    # A strong reference would keep each response until the handler ends, and keep a dropped stream running.
    reference = weakref.ref(downstream)

    def cancel() -> None:
        if (call := reference()) is not None:
            call.cancel()

    if not upstream.add_callback(cancel):
        cancel()


class ResponseStream:
    """A server's stream of responses, which is started again only until it has answered. Dropping it cancels it."""

    def __init__(
        self,
        start: Callable[[], Any],
        attempts: Attempts,
        explain: Callable[[grpc.RpcError], TakebackError],
        finish: Finish | None,
    ) -> None:
        self._start = start
        self._attempts = attempts
        self._explain = explain
        self._finish = finish
        self._answered = self._cancelled = False
        self._call = start()

    def __iter__(self) -> ResponseStream:
        return self

    def __next__(self) -> Any:
        while True:
            try:
                response = next(self._call)
            except StopIteration:
                self._end(None)
                raise
            except grpc.RpcError as failure:
                if self._answered or not self._attempts.pause_after(failure):
                    error = self._explain(failure)
                    self._end(error)
                    raise error from None
                self._call = self._start()
                if self._cancelled:  # Another thread did so between two attempts.
                    self._call.cancel()
            else:
                self._answered = True
                return response

    def __del__(self) -> None:
        self._end(None)

    def cancel(self) -> None:
        self._cancelled = True
        self._call.cancel()

    def _end(self, error: TakebackError | None) -> None:
        finish, self._finish = self._finish, None
        if finish:
            finish(error)
