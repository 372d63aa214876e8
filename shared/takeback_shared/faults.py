"""Named points at durable writes, where a crash test can have the process killed.

`TAKEBACK_FAULT=NAME:N` kills the process the Nth time that it reaches a point whose name starts with NAME.
"""

from __future__ import annotations

import itertools
import os
import signal
from collections.abc import Callable

# One list for the whole process, as the kill is.
triggers: list[Callable[[str], bool]] = []


def kill_when(trigger: Callable[[str], bool]) -> None:
    """`trigger` is given the name of each point that the process reaches."""
    triggers.append(trigger)


def arm(fault: str) -> None:
    """`fault` is `NAME:N`, or `NAME` for the first time, or empty for never."""
    prefix, _, nth = fault.partition(":")
    if not prefix:
        return
    fatal_visit = int(nth or 1)
    visits = itertools.count(1)

    def is_due(name: str) -> bool:
        if not name.startswith(prefix):
            return False
        return next(visits) == fatal_visit

    kill_when(is_due)


def fault_point(name: str) -> None:
    if any(trigger(name) for trigger in triggers):
        try:
            os.write(2, f"Killed at fault point {name}\n".encode())
        finally:  # The log's disk may be full.
            os.kill(os.getpid(), signal.SIGKILL)


arm(os.environ.get("TAKEBACK_FAULT", ""))
