"""Collects a command's output within a limit, with secrets masked."""

from __future__ import annotations

import re
from collections.abc import Iterable

_KEPT_BYTES = (1 << 20) - 1024  # The rest is room for the notes that are added.


class OutputCollector:
    """Keeps the start and the end. Masking comes before cutting, so a cut cannot expose part of a secret."""

    def __init__(self, secrets: Iterable[bytes]) -> None:
        values = sorted(filter(None, secrets), key=len, reverse=True)
        self._secret = re.compile(b"|".join(map(re.escape, values))) if values else None
        self._longest = len(values[0]) if values else 0
        self._unmasked = b""
        self._kept = bytearray()
        self._dropped = 0
        self.total = 0

    def add(self, data: bytes) -> None:
        self.total += len(data)
        if self._secret is not None:
            data = self._unmasked + data
            # What could be the start of a secret waits for the next read.
            ready = max(len(data) - self._longest + 1, 0)
            for match in self._secret.finditer(data):
                if match.start() < ready:
                    ready = max(ready, match.end())
            self._unmasked = data[ready:]
            data = self._secret.sub(b"***", data[:ready])
        self._keep(data)

    def finish(self) -> tuple[bytes, bool]:
        """The output, and whether its middle was left out."""
        if self._secret is not None:
            self._keep(self._secret.sub(b"***", self._unmasked))
        if self._dropped:
            self._kept[_KEPT_BYTES // 2 : _KEPT_BYTES // 2] = b"\n[takeback: %d bytes left out]\n" % self._dropped
        return bytes(self._kept), self._dropped > 0

    def _keep(self, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - _KEPT_BYTES) > 0:
            del self._kept[_KEPT_BYTES // 2 : _KEPT_BYTES // 2 + excess]
            self._dropped += excess
