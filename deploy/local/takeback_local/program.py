"""The process that is `takeback`. Most of a short command's time is Python's own start and end, so both are trimmed."""

from __future__ import annotations

import atexit
import gc
import os
import sys

# More than the imports make. None of those is garbage, so looking through them would only take time.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_BROKEN_PIPE_STATUS = 141


def main() -> int:
    statuses: list[int] = []
    atexit.register(_end_at_once, statuses)  # It is registered first, and so runs last.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from takeback_local import main as commands

    try:
        statuses.append(commands.main())
    except BrokenPipeError:  # Even the report of a failure has no reader.
        statuses.append(_BROKEN_PIPE_STATUS)
    return statuses[0]


def _end_at_once(statuses: list[int]) -> None:
    """Python would go on to take every module apart, though the kernel frees it all."""
    if statuses:
        status = statuses[0]
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except BrokenPipeError:
                status = _BROKEN_PIPE_STATUS
        os._exit(status)
