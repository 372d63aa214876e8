"""A worker process: runs the calls that come on standard input, and ends when that closes."""

from __future__ import annotations

import gc
import signal

from takeback_shared.system.worker_pool import serve_calls


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    gc.disable()  # Results are large and hold no cycles.
    serve_calls(Exception)


if __name__ == "__main__":
    main()
