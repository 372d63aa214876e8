"""Runs expressions in a few worker processes, which start on first use.

The runtime limits loops, but neither time nor memory, and cannot be interrupted. A process can be.
"""

from __future__ import annotations

import importlib.util
import platform
import signal
import threading
from collections.abc import Callable
from typing import TypeVar

from takeback.invariant.v1.facts_pb2 import Facts
from takeback_invariant.cel import evaluator, worker
from takeback_invariant.cel.evaluator import ExpressionError, ExpressionSubject
from takeback_shared.errors import FailedPreconditionError, InternalError
from takeback_shared.reasons import Reason
from takeback_shared.system.worker_pool import WorkerDiedError, WorkerPool

Answer = TypeVar("Answer")
DEFAULT_SECONDS = 10.0


class EvaluatorPool:
    def __init__(self, count: int) -> None:
        self._slots = threading.Semaphore(count)
        # In a session of its own, Ctrl-C reaches only the service, which then ends its workers in order.
        self._pool = WorkerPool(worker.__name__, own_session=True)
        self._has_runtime = False

    def subject(self, source: str) -> ExpressionSubject:
        """Type-checks an expression. Raises `ExpressionError`."""
        return self.call(DEFAULT_SECONDS, evaluator.subject, source)

    def failures(self, source: str, facts: Facts, seconds: float) -> list[int]:
        """See `evaluator.failures`. Raises `ExpressionError`."""
        return self.call(seconds, evaluator.failures, source, facts.SerializeToString())

    def call(self, seconds: float, function: Callable[..., Answer], *arguments: object) -> Answer:
        """Waits for a worker to be free, and gives it this long to run a function."""
        self._require_runtime()
        with self._slots:
            try:
                answer: Answer = self._pool.call(worker.call_within, seconds, function, *arguments)
            except WorkerDiedError as death:
                raise _cause_of_death(death.status, seconds) from None
        return answer

    def close(self) -> None:
        self._pool.stop_idle()

    def _require_runtime(self) -> None:
        """Looks until it is found, so that installing the package needs no restart."""
        if self._has_runtime:
            return
        if importlib.util.find_spec("cel_expr_python") is None:
            raise FailedPreconditionError(
                Reason.CEL_UNAVAILABLE,
                f"`cel` rules need the package cel-expr-python, which Python {platform.python_version()} lacks here. "
                "Install it if it has a build for that Python, or else install Takeback in Python 3.11 to 3.14, "
                "or write the rule as `protect`, `command` or `sql`.",
            )
        self._has_runtime = True


def _cause_of_death(status: int, seconds: float) -> Exception:
    if status == -signal.SIGALRM:
        return ExpressionError(f"the expression took more than {seconds:g} s")
    # Native code that cannot allocate may abort instead of raising.
    if status in (worker.OUT_OF_MEMORY_STATUS, -signal.SIGABRT):
        return ExpressionError(f"the expression needed more than {worker.MEMORY_BYTES >> 20} MiB of memory")
    return InternalError(
        Reason.CEL_WORKER_FAILED,
        f"A CEL worker ended with status {status}. See the invariant service's log, and try again.",
    )
