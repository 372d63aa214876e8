"""A worker process: runs the calls that come on standard input, and ends when that closes."""

from __future__ import annotations

import gc
import pickle
import signal
import sys


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    gc.disable()  # Results are large and hold no cycles.
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        try:
            outcome = pickle.dumps((function(*arguments), None))
        except Exception as failure:  # noqa: BLE001
            outcome = pickle.dumps((None, failure))
        sys.stdout.buffer.write(outcome)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
