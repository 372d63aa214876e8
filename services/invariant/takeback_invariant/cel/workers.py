"""Runs expressions in a few worker processes, which start on first use.

The runtime limits loops, but neither time nor memory, and cannot be interrupted. A process can be.
"""

from __future__ import annotations

import contextlib
import importlib.util
import pickle
import platform
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import TypeVar, cast

from takeback.invariant.v1.facts_pb2 import Facts
from takeback_invariant.cel import evaluator, worker
from takeback_invariant.cel.evaluator import ExpressionError, Subject
from takeback_shared.errors import FailedPreconditionError, InternalError
from takeback_shared.reasons import Reason

Answer = TypeVar("Answer")
DEFAULT_SECONDS = 10.0


class Workers:
    def __init__(self, count: int) -> None:
        self._places = threading.Semaphore(count)
        self._lock = threading.Lock()
        self._idle: list[subprocess.Popen[bytes]] = []

    def subject(self, source: str) -> Subject:
        """Type-checks an expression. Raises `ExpressionError`."""
        return self._call(DEFAULT_SECONDS, evaluator.subject, source)

    def failures(self, source: str, facts: Facts, seconds: float) -> list[int]:
        """See `evaluator.failures`. Raises `ExpressionError`."""
        return self._call(seconds, evaluator.failures, source, facts.SerializeToString())

    def close(self) -> None:
        with self._lock:
            while self._idle:
                _end(self._idle.pop())

    def _call(self, seconds: float, function: Callable[..., Answer], *arguments: object) -> Answer:
        with self._places:
            process = self._take()
            assert process.stdin and process.stdout  # noqa: PT018
            try:
                pickle.dump((function, arguments, seconds), process.stdin)
                process.stdin.flush()
                answer = pickle.load(process.stdout)
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                raise _cause_of_death(_end(process), seconds) from None
            with self._lock:
                self._idle.append(process)
        if isinstance(answer, ExpressionError):
            raise answer
        return cast(Answer, answer)

    def _take(self) -> subprocess.Popen[bytes]:
        with self._lock:
            while self._idle:
                process = self._idle.pop()
                if process.poll() is None:
                    return process
                _end(process)
        if importlib.util.find_spec("cel_expr_python") is None:
            raise FailedPreconditionError(
                Reason.CEL_UNAVAILABLE,
                f"`cel` rules need the package cel-expr-python, which Python {platform.python_version()} lacks here. "
                "Install it if it has a build for that Python, or else install Takeback in Python 3.11 to 3.14, "
                "or write the rule as `protect`, `command` or `sql`.",
            )
        # In a session of its own, Ctrl-C reaches only the service, which then ends its workers in order.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", worker.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )


def _end(process: subprocess.Popen[bytes]) -> int:
    """Closes a worker's pipes, which ends it, and returns its exit status."""
    # Closing flushes what a dead worker left unread.
    with contextlib.suppress(BrokenPipeError), process:
        pass
    return process.returncode


def _cause_of_death(status: int, seconds: float) -> Exception:
    if status == -signal.SIGALRM:
        return ExpressionError(f"the expression took more than {seconds:g} s")
    # Native code that cannot allocate may abort instead of raising.
    if status in (worker.OUT_OF_MEMORY, -signal.SIGABRT):
        return ExpressionError(f"the expression needed more than {worker.MEMORY_BYTES >> 20} MiB of memory")
    return InternalError(
        Reason.CEL_WORKER_FAILED,
        f"A CEL worker ended with status {status}. See the invariant service's log, and try again.",
    )
