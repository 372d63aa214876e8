"""Channels on which every call has a deadline, only UNAVAILABLE is retried, and failures are `TakebackError`s."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import grpc

from takeback_shared.call_context import waiting_call
from takeback_shared.call_metadata import Metadata, Observer, OnEnd
from takeback_shared.errors import AbortedError, CancelledError, FailedPreconditionError, TakebackError, from_rpc_error
from takeback_shared.reasons import Reason
from takeback_shared.rpc.response_stream import ResponseStream
from takeback_shared.rpc.retries import Attempts, with_request_id

if TYPE_CHECKING:
    from takeback_shared.auth.credentials import Credentials

DEFAULT_TIMEOUT = 60.0
# For calls whose work grows with the user's data: opening a workspace, a snapshot, a restore, an Apply.
LONG_TIMEOUT = 6 * 3600.0
MAX_MESSAGE_BYTES = 16 << 20

_OPTIONS: Mapping[str, Any] = {
    "grpc.enable_retries": 0,  # `retries.py` says why.
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,
}


class SpecialMethods(NamedTuple):
    """The methods that a caller wants treated differently, each as `/package.Service/Method`."""

    never_cancelled: tuple[str, ...] = ()
    """These run on when the call that they were made for is cancelled."""
    never_repeated: tuple[str, ...] = ()
    """When one of these streams of requests fails, the callers above are told not to try again."""


NO_SPECIAL_METHODS = SpecialMethods()


class _StartedCall(NamedTuple):
    attempts: Attempts
    metadata: Metadata
    on_end: OnEnd | None
    upstream: grpc.ServicerContext | None
    """The served call that this one is made for."""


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
    special_methods: SpecialMethods = NO_SPECIAL_METHODS,
    as_peer: bool = False,
    only_ready: bool = False,
    setting: str = "address",
) -> grpc.Channel:
    """Opens a channel to `service` for generated stubs, which sends `metadata` with each call.

    `only_ready` passes over replicas whose health is not SERVING. `setting` is blamed for a wrong address.
    """
    inner: Any
    if is_local(address):
        inner = grpc.insecure_channel(address, list(_OPTIONS.items()))
    else:
        # Imported late: the command line's start-up counts, and it seldom needs these.
        from takeback_shared.auth.credentials import Credentials
        from takeback_shared.rpc.network import NetworkChannel

        inner = NetworkChannel(address, setting, credentials or Credentials(), _OPTIONS, only_ready=only_ready)
    channel = _Channel(
        service, inner, metadata, observer, special_methods, as_peer=as_peer, adds_request_ids=not is_local(address)
    )
    return cast(grpc.Channel, channel)


def abandoned() -> CancelledError:
    return CancelledError(Reason.CANCELLED, "The caller stopped waiting, so the work was given up. Send it again.")


class _Channel:
    """A call that a handler makes ends with the call that it serves, by deadline or by cancellation."""

    def __init__(
        self,
        service: str,
        inner: Any,
        metadata: Metadata,
        observer: Observer | None,
        special_methods: SpecialMethods,
        *,
        as_peer: bool,
        adds_request_ids: bool,
    ) -> None:
        self._service = service
        self._inner = inner
        self._on_unavailable = None if isinstance(inner, grpc.Channel) else inner.note_unavailable
        self._metadata = metadata
        self._observer = observer
        self._special_methods = special_methods
        self._as_peer = as_peer
        self._adds_request_ids = adds_request_ids
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()
        self._inner.close()

    def unary_unary(self, name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        return self._with_one_response(name, self._inner.unary_unary(name, *args, **kwargs), can_resend=True)

    def unary_stream(self, name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        method = self._inner.unary_stream(name, *args, **kwargs)

        def call(request: Any, timeout: float = DEFAULT_TIMEOUT, metadata: Metadata = ()) -> ResponseStream:
            started = self._start(name, timeout, metadata)

            def attempt() -> Any:
                responses = method(request, timeout=started.attempts.remaining(), metadata=started.metadata)
                if started.upstream:
                    _cancel_with(responses, started.upstream)
                return responses

            return ResponseStream(attempt, started.attempts, self._error, started.on_end)

        return call

    def stream_unary(self, name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        send = self._with_one_response(name, self._inner.stream_unary(name, *args, **kwargs), can_resend=False)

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

    def stream_stream(self, name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        method = self._inner.stream_stream(name, *args, **kwargs)

        def call(requests: Iterator[Any], timeout: float = DEFAULT_TIMEOUT, metadata: Metadata = ()) -> ResponseStream:
            started = self._start(name, timeout, metadata)
            started.attempts.allow_only_one()  # It uses up the requests.
            sending = _CancellingRequests(requests)
            responses = method(iter(sending), timeout=started.attempts.remaining(), metadata=started.metadata)
            sending.belong_to(responses)
            if started.upstream:
                _cancel_with(responses, started.upstream)

            def explain(failure: grpc.RpcError) -> TakebackError:
                if sending.failure:
                    return AbortedError(Reason.CONNECTION_RESET, f"What was being sent broke off: {sending.failure}")
                return self._error(failure)

            return ResponseStream(lambda: responses, started.attempts, explain, started.on_end)

        return call

    def _with_one_response(self, name: str, method: Any, *, can_resend: bool) -> Callable[..., Any]:
        # A stream of requests is used up by one attempt, so it is for this service's own caller to try again.
        caller_may_retry = not can_resend and name not in self._special_methods.never_repeated
        can_cancel = name not in self._special_methods.never_cancelled

        def attempt(request: Any, started: _StartedCall) -> Any:
            timeout = started.attempts.remaining()
            if started.upstream is None or not can_cancel:
                return method(request, timeout=timeout, metadata=started.metadata)
            future = method.future(request, timeout=timeout, metadata=started.metadata)
            _cancel_with(future, started.upstream)
            return future.result()

        def attempt_until_answered(request: Any, started: _StartedCall) -> Any:
            while True:
                try:
                    return attempt(request, started)
                except grpc.RpcError as failure:
                    if not can_resend or not started.attempts.pause_after(failure):
                        raise

        def call(request: Any, timeout: float = DEFAULT_TIMEOUT, metadata: Metadata = ()) -> Any:
            started = self._start(name, timeout, metadata)
            if self._adds_request_ids:
                request = with_request_id(request)
            error: TakebackError | None = None
            try:
                return attempt_until_answered(request, started)
            except grpc.FutureCancelledError:
                error = abandoned()
            except grpc.RpcError as failure:
                error = self._error(failure, caller_may_retry=caller_may_retry)
            finally:
                if started.on_end:
                    started.on_end(error)
            raise error

        return call

    def _start(self, name: str, timeout: float, metadata: Metadata) -> _StartedCall:
        upstream = waiting_call()
        if upstream:
            if not upstream.is_active():
                raise abandoned()
            timeout = min(timeout, upstream.time_remaining())
        on_end = None
        if self._observer:
            observers_metadata, on_end = self._observer(name)
            metadata += observers_metadata
        return _StartedCall(
            attempts=Attempts(timeout, self._closed, self._on_unavailable),
            metadata=self._metadata + metadata,
            on_end=on_end,
            upstream=upstream,
        )

    def _error(self, failure: grpc.RpcError, *, caller_may_retry: bool = False) -> TakebackError:
        cut_off = self._as_peer and self._was_cancelled_by_server(failure)
        error = from_rpc_error(failure, self._service, caller_may_retry=caller_may_retry, cut_off=cut_off)
        lacks_role = error.reason in (Reason.ROLE_NOT_ALLOWED, Reason.NO_ROLE_GRANTED)
        token_refused = error.code is grpc.StatusCode.UNAUTHENTICATED or lacks_role
        if self._as_peer and token_refused:
            # Passed on as it is, it would tell the user that their own token is at fault.
            return FailedPreconditionError(
                Reason.SERVICE_TOKEN_REFUSED,
                f"The {self._service} service refused another service's token ({error.reason}). "
                "Have the services given a valid token with the role service, then try again.",
            )
        return error

    def _was_cancelled_by_server(self, failure: Any) -> bool:
        """A replica that stops ends the calls still running, most often with UNAVAILABLE but sometimes with this."""
        return failure.code() is grpc.StatusCode.CANCELLED and not failure.cancelled() and not self._closed.is_set()


class _CancellingRequests:
    """Cancels its call if the requests raise. gRPC would log that, and ending them would say that all were sent."""

    def __init__(self, requests: Iterator[Any]) -> None:
        self._requests = requests
        self._call: Future[weakref.ref[Any]] = Future()
        self.failure = ""

    def belong_to(self, call: Any) -> None:
        self._call.set_result(weakref.ref(call))

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._requests
        except Exception as failure:  # noqa: BLE001
            self.failure = repr(failure)
            call = self._call.result()()
            if call is not None:
                call.cancel()


def _cancel_with(downstream: Any, upstream: grpc.ServicerContext) -> None:
    """Has `downstream` cancelled when `upstream` ends."""
    # A strong reference would keep each response until the handler ends, and keep a dropped stream running.
    reference = weakref.ref(downstream)

    def cancel() -> None:
        call = reference()
        if call is not None:
            call.cancel()

    still_running = upstream.add_callback(cancel)
    if not still_running:
        cancel()
