"""A worker process: answers pickled calls to the evaluator on its standard streams, until they close."""

from __future__ import annotations

import pickle
import resource
import signal
import sys

from takeback_invariant.cel.evaluator import ExpressionError, subject

MEMORY_BYTES = 512 << 20
OUT_OF_MEMORY = 12


def main() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The alarm's default action ends the process even inside native code, and even if the service has died.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    subject("true")  # Loads the runtime, which must not come out of the first rule's time.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments, seconds = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            answer = function(*arguments)
        except ExpressionError as failure:
            answer = failure
        signal.setitimer(signal.ITIMER_REAL, 0)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        main()
    except MemoryError:
        sys.exit(OUT_OF_MEMORY)
