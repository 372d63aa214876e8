"""A replica's room for calls of one kind, shared so that no team can take it all."""

from __future__ import annotations

import threading
from collections import Counter

from takeback_shared.auth.principal import Namespaces


class Slots:
    """A team gets a slot only while more are free than it holds. So alone it has half, and a newcomer finds room."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._held: Counter[Namespaces] = Counter()
        self._lock = threading.Lock()

    def take(self, namespaces: Namespaces) -> bool:
        with self._lock:
            to_leave = 0 if namespaces.is_all else self._held[namespaces]
            if self._free <= to_leave:
                return False
            self._free -= 1
            self._held[namespaces] += 1
            return True

    def give_back(self, namespaces: Namespaces) -> None:
        with self._lock:
            self._free += 1
            self._held[namespaces] -= 1
            if not self._held[namespaces]:
                del self._held[namespaces]
