"""Named points at durable writes, where a crash test can have the process killed.

`TAKEBACK_FAULT=NAME:N` kills the process the Nth time that it reaches a point whose name starts with NAME.
"""

from __future__ import annotations

import itertools
import os
import signal
from collections.abc import Iterator

# One for the whole process, as the kill is.
_countdowns: dict[str, Iterator[int]] = {}


def arm(fault: str) -> None:
    prefix, _, nth = fault.partition(":")
    if prefix:
        _countdowns[prefix] = itertools.count(int(nth or 1), -1)


def fault_point(name: str) -> None:
    if any(name.startswith(prefix) and next(left) == 1 for prefix, left in _countdowns.items()):
        os.write(2, f"Killed at fault point {name}\n".encode())
        os.kill(os.getpid(), signal.SIGKILL)


arm(os.environ.get("TAKEBACK_FAULT", ""))
