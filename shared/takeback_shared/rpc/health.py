"""The standard health service: whether a replica should be sent work, and whether it is alive."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from grpc_health.v1.health import HealthServicer
from grpc_health.v1.health_pb2 import HealthCheckResponse

from takeback_shared.rpc.servicer import classify

LIVENESS = "liveness"
RECHECK_SECONDS = 2.0
log = logging.getLogger(__name__)


class _DeadlockFreeServicer(HealthServicer):
    """The library sends to watchers under a lock, which it also takes when one leaves.

    gRPC reports that on the one thread that completes sends, so the two would deadlock the whole server.
    """

    def Watch(self, request: Any, context: Any, send_response_callback: Any = None) -> Any:
        def add_callback(callback: Callable[[], None]) -> None:
            context.add_callback(threading.Thread(target=callback, name="health-watch-end").start)

        context_with_own_thread: Any = SimpleNamespace(add_callback=add_callback)
        return super().Watch(request, context_with_own_thread, send_response_callback)


class Health:
    """The empty name and each service's name give readiness. `liveness` is SERVING for as long as anything answers."""

    def __init__(self, services: Sequence[str]) -> None:
        self.servicer = _DeadlockFreeServicer()
        self._names = ("", *services)
        self._lock = threading.Lock()
        self._withdrawn = threading.Event()
        self._problem = ""
        self.servicer.set(LIVENESS, HealthCheckResponse.SERVING)
        self._report(ready=True)

    @contextmanager
    def following(self, check: Callable[[], object]) -> Iterator[None]:
        """Runs `check` again and again. The replica is ready unless the last run raised."""

        def follow() -> None:
            while not self._withdrawn.wait(RECHECK_SECONDS):
                self._run(check)

        self._run(check)
        thread = threading.Thread(target=follow, name="readiness")
        thread.start()
        try:
            yield
        finally:
            self.withdraw()
            thread.join()

    def withdraw(self) -> None:
        """Reports NOT_SERVING from now on."""
        self._withdrawn.set()
        self._report(ready=False)

    def _run(self, check: Callable[[], object]) -> None:
        try:
            check()
            problem = ""
        except Exception as failure:  # noqa: BLE001
            problem = classify(failure).message
        if problem != self._problem:
            if problem:
                log.warning("Not ready: %s", problem)
            else:
                log.info("Ready again")
            self._problem = problem
            self._report(ready=not problem)

    def _report(self, *, ready: bool) -> None:
        with self._lock:
            serving = ready and not self._withdrawn.is_set()
            status = HealthCheckResponse.SERVING if serving else HealthCheckResponse.NOT_SERVING
            for name in self._names:
                self.servicer.set(name, status)
