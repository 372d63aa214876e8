"""Named points at durable writes, where a crash test can have the process killed.

`TAKEBACK_FAULT=NAME:N` kills the process the Nth time that it reaches a point whose name starts with NAME.
"""

from __future__ import annotations

import itertools
import os
import signal
from collections.abc import Callable

# One list for the whole process, as the kill is.
_triggers: list[Callable[[str], bool]] = []


def kill_when(trigger: Callable[[str], bool]) -> None:
    """`trigger` is given the name of each point that the process reaches."""
    _triggers.append(trigger)


def arm(fault: str) -> None:
    prefix, _, nth = fault.partition(":")
    if prefix:
        left = itertools.count(int(nth or 1), -1)
        kill_when(lambda name: name.startswith(prefix) and next(left) == 1)


def fault_point(name: str) -> None:
    if any(trigger(name) for trigger in _triggers):
        try:
            os.write(2, f"Killed at fault point {name}\n".encode())
        finally:  # The log's disk may be full.
            os.kill(os.getpid(), signal.SIGKILL)


arm(os.environ.get("TAKEBACK_FAULT", ""))
