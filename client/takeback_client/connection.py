"""Where the four services are, and stubs that reach them. A local daemon is started whenever it is needed."""

from __future__ import annotations

import os
import pwd
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar, cast

from takeback_client.daemon import ensure_daemon
from takeback_client.home import Home, socket_address
from takeback_shared.auth.credentials import Credentials
from takeback_shared.call_metadata import REPLICA_KEY, USER_KEY, Metadata
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError, UnavailableError
from takeback_shared.ids import REPLICA_NAME
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT, connect

Stub = TypeVar("Stub")
Item = TypeVar("Item")
Page = TypeVar("Page", bound="_Page")
_REPLICA_ADDRESS = "TAKEBACK_SANDBOX_REPLICA_ADDRESS"


class _Page(Protocol):
    next_page_token: str


def new_request_id() -> str:
    return os.urandom(16).hex()


def or_new(request_id: str | None) -> str:
    """The caller's request id, or a fresh one."""
    return request_id or new_request_id()


def paged(call: Callable[..., Page], request: Any, items: Callable[[Page], Iterable[Item]]) -> Iterator[Item]:
    """Every item of a list, fetched a page at a time."""
    while True:
        response = call(request, timeout=LONG_TIMEOUT)
        yield from items(response)
        if not response.next_page_token:
            return
        request.page_token = response.next_page_token


def user_name() -> str:
    """Who the services record as having approved, corrected or applied."""
    try:
        return os.environ.get("TAKEBACK_USER") or pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return f"uid {os.geteuid()}"


def callers_trace(_method: str) -> tuple[Metadata, None]:
    """Joins each call to the program's current span, or else to the trace that TRACEPARENT names."""
    carrier: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(carrier)
    parent = os.environ.get("TRACEPARENT", "")
    if not carrier and re.fullmatch(r"[0-9a-f-]{55}", parent):
        carrier["traceparent"] = parent
    return tuple(carrier.items()), None


class ServiceConnection:
    """One channel for each service, opened when it is first used."""

    def __init__(
        self, address: str | None, home: str | os.PathLike[str] | None, credentials: Credentials | None = None
    ) -> None:
        self._credentials = credentials
        self.home = Home.find(home)
        self._address = address
        # A caller that names its services or its home is not redirected by the environment.
        self._environment = {} if address or home else dict(os.environ)
        self._lock = threading.Lock()
        self._channels: dict[tuple[str, str], Any] = {}
        self._stubs: dict[object, Any] = {}
        self._run_folder: int | None = None
        self._closed = False

    def address(self, service: str) -> str | None:
        """Where a service was said to be. None if it is the local daemon's."""
        own = self._environment.get(_address_variable(service))
        common = self._environment.get("TAKEBACK_ADDRESS")
        return self._address or own or common or None

    def stub(self, kind: Callable[[Any], Stub], replica: str = "") -> Stub:
        """A generated stub class, connected to its service, or to the sandbox replica that holds a workspace."""
        if self.address("sandbox") is None:
            replica = ""
        with self._lock:
            if self._closed:
                raise FailedPreconditionError(Reason.CLIENT_CLOSED, "This client was closed. Make a new one.")
            if (kind, replica) not in self._stubs:
                service = kind.__module__.split(".")[1]
                if (service, replica) not in self._channels:
                    self._channels[service, replica] = self._open(service, replica)
                self._stubs[kind, replica] = kind(self._channels[service, replica])
            return cast(Stub, self._stubs[kind, replica])

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for channel in self._channels.values():
                channel.close()
            if self._run_folder is not None:
                os.close(self._run_folder)
                self._run_folder = None

    def _open(self, service: str, replica: str) -> Any:
        address = self.address(service)
        if address is None:
            return self._open_to_daemon(service)
        credentials = self._credentials or Credentials.from_environment(os.environ)
        metadata = _user_metadata()
        if replica:
            if not re.fullmatch(REPLICA_NAME, replica):
                raise InvalidArgumentError(Reason.INVALID_WORKSPACE, f"{replica!r} is not a replica's name. Check it.")
            metadata += ((REPLICA_KEY, replica),)
        # `setting` is what an error about the address tells the user to fix.
        if replica and self._environment.get(_REPLICA_ADDRESS):
            address = self._environment[_REPLICA_ADDRESS].replace("{replica}", replica)
            setting = "sandbox_replica_address"
        elif _address_variable(service) in self._environment:
            setting = f"{service}_address"
        else:
            setting = "address"
        return connect(service, address, metadata, credentials=credentials, observer=callers_trace, setting=setting)

    def _open_to_daemon(self, service: str) -> Any:
        if self._run_folder is None:
            ensure_daemon(self.home)
            self._run_folder = self.home.open_run_folder()
        address = socket_address(self._run_folder, service)
        channel = connect(service, address, _user_metadata(), observer=callers_trace)
        return _RestartingChannel(channel, self._restart_daemon)

    def _restart_daemon(self) -> None:
        with self._lock:
            if self._run_folder is not None:
                ensure_daemon(self.home)
                # The home may have been made anew. Keeping the descriptor's number keeps the channels' addresses.
                folder = self.home.open_run_folder()
                os.dup2(folder, self._run_folder, inheritable=False)
                os.close(folder)


def _address_variable(service: str) -> str:
    return f"TAKEBACK_{service.upper()}_ADDRESS"


def _user_metadata() -> Metadata:
    return ((USER_KEY, os.fsencode(user_name())),)


class _RestartingChannel:
    """Starts the daemon again when a call finds it gone, and repeats that call, which its request id makes safe."""

    def __init__(self, inner: Any, restart_daemon: Callable[[], None]) -> None:
        self._inner = inner
        self._restart_daemon = restart_daemon
        self.close = inner.close
        self.stream_unary = inner.stream_unary
        self.stream_stream = inner.stream_stream

    def unary_unary(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        method = self._inner.unary_unary(*args, **kwargs)

        def call(request: Any, **options: Any) -> Any:
            try:
                return method(request, **options)
            except UnavailableError:
                self._restart_daemon()
                return method(request, **options)

        return call

    def unary_stream(self, *args: Any, **kwargs: Any) -> Callable[..., Iterator[Any]]:
        method = self._inner.unary_stream(*args, **kwargs)

        def call(request: Any, **options: Any) -> Iterator[Any]:
            started = False
            try:
                for response in method(request, **options):
                    started = True
                    yield response
            except UnavailableError:
                if started:
                    raise
                self._restart_daemon()
                yield from method(request, **options)

        return call
