"""Keeps all commands together under the service's own memory limit.

At that limit the kernel would end the service: Kubernetes has it kill the whole container, and what a command puts
into a temporary folder counts against no process.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from takeback_sandbox.host.memory import MemoryLimit

_SAMPLE_SECONDS = 0.01
# The kernel frees a command's temporary folders just after it has gone.
_FREEING_SECONDS = 0.05
# What commands can take between two samples on a busy machine.
_MOST_HEADROOM = 1 << 30
# Ending a smaller command would free next to nothing, and it may be the one that tidies up.
_LEAST_WORTH_ENDING = 16 << 20


class MemoryUser(Protocol):
    def memory_taken(self) -> int: ...


class MemoryGuard:
    def __init__(self, limit: MemoryLimit | None) -> None:
        self.limit = limit
        self._lock = threading.Lock()
        self._users: set[MemoryUser] = set()
        self._chosen: MemoryUser | None = None
        self._next_sample = 0.0

    @contextmanager
    def guarding(self, user: MemoryUser) -> Iterator[None]:
        with self._lock:
            self._users.add(user)
        try:
            yield
        finally:
            with self._lock:
                self._users.remove(user)
                if self._chosen is user:
                    self._chosen = None
                    self._next_sample = time.monotonic() + _FREEING_SECONDS

    def must_end(self, user: MemoryUser) -> bool:
        """Near the limit, the command that has taken most must. The next is chosen only once that one is gone."""
        if self.limit is None:
            return False
        with self._lock:
            if self._chosen is None and time.monotonic() >= self._next_sample:
                self._chosen = self._choose(self.limit)
                self._next_sample = time.monotonic() + _SAMPLE_SECONDS
            return self._chosen is user

    def _choose(self, limit: MemoryLimit) -> MemoryUser | None:
        headroom = min(limit.size // 4, _MOST_HEADROOM)
        if limit.used() < limit.size - headroom:
            return None
        taken = {user: user.memory_taken() for user in self._users}
        large = [user for user in taken if taken[user] >= _LEAST_WORTH_ENDING]
        return max(large, key=taken.__getitem__, default=None)
