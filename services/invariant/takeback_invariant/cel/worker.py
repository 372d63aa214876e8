"""A worker process: runs the evaluator within limits of time and memory."""

from __future__ import annotations

import resource
import signal
import sys
from collections.abc import Callable
from typing import TypeVar

from takeback_invariant.cel.evaluator import ExpressionError, subject
from takeback_shared.system.worker_pool import serve_calls

MEMORY_BYTES = 512 << 20
OUT_OF_MEMORY_STATUS = 12
_Answer = TypeVar("_Answer")


def call_within(seconds: float, function: Callable[..., _Answer], *arguments: object) -> _Answer:
    """Ends the process if the function takes longer."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return function(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The alarm's default action ends the process even inside native code, and even if the service has died.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    subject("true")  # Loads the runtime, which must not come out of the first rule's time.
    serve_calls(ExpressionError)


if __name__ == "__main__":
    try:
        main()
    except MemoryError:
        sys.exit(OUT_OF_MEMORY_STATUS)
