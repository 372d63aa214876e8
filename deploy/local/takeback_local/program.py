"""The process that is `takeback`. Most of a short command's time is Python's own start and end, so both are trimmed."""

from __future__ import annotations

import atexit
import gc
import os
import sys


def main() -> int:
    statuses: list[int] = []
    atexit.register(_end_at_once, statuses)  # It is registered first, and so runs last.
    # Nothing that imports make is garbage, and looking through it would only take time.
    gc.disable()
    from takeback_local import main as commands

    gc.freeze()
    gc.enable()
    statuses.append(commands.main())
    return statuses[0]


def _end_at_once(statuses: list[int]) -> None:
    """Python would go on to take every module apart, though the kernel frees it all."""
    if statuses:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(statuses[0])
