"""Waits that Ctrl-C always ends.

Python handles a signal when its main thread next runs. A signal that reaches another thread, or that comes just before
the wait begins, does not wake it. So these waits wake by themselves.
"""

from __future__ import annotations

import queue
import threading
from contextlib import suppress
from typing import TypeVar

_WAKE_SECONDS = 0.2
_Item = TypeVar("_Item")


def take(items: queue.SimpleQueue[_Item]) -> _Item:
    while True:
        with suppress(queue.Empty):
            return items.get(timeout=_WAKE_SECONDS)


def join(thread: threading.Thread) -> None:
    while thread.is_alive():
        thread.join(_WAKE_SECONDS)
