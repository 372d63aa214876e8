"""Named points at durable writes, where a crash test can have the process killed.

`TAKEBACK_FAULT=NAME:N` kills the process the Nth time that it reaches a point whose name starts with NAME.
"""

from __future__ import annotations

import itertools
import os
import signal

_prefix, _, _nth = os.environ.get("TAKEBACK_FAULT", "").partition(":")
_reached = itertools.count(1)


def fault_point(name: str) -> None:
    if _prefix and name.startswith(_prefix) and next(_reached) == int(_nth or 1):
        os.write(2, f"Killed at fault point {name}\n".encode())
        os.kill(os.getpid(), signal.SIGKILL)
