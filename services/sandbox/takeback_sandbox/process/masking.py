"""Hides secrets in output, wherever the reads happen to cut it."""

from __future__ import annotations

import re
from collections.abc import Iterable

_MASK = b"***"


class SecretMasker:
    def __init__(self, secrets: Iterable[bytes]) -> None:
        as_given = set(filter(None, secrets))
        on_a_terminal = {secret.replace(b"\n", b"\r\n") for secret in as_given}
        self._secrets = sorted(as_given | on_a_terminal, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def mask(self, data: bytes) -> bytes:
        """Holds back only what may be the start of a secret, so that a prompt shows at once."""
        if not self._secrets:
            return data
        data = self._held + data
        ready = self._undecided_from(data, 0)
        for match in self._pattern.finditer(data):
            if match.start() >= ready:
                break
            if match.end() > ready:
                ready = self._undecided_from(data, match.end())
        self._held = data[ready:]
        return self._pattern.sub(_MASK, data[:ready])

    def finish(self) -> bytes:
        """What was held back."""
        held = self._held
        self._held = b""
        return self._pattern.sub(_MASK, held) if held else b""

    def _undecided_from(self, data: bytes, start: int) -> int:
        """The first place from `start` on where the rest of `data` begins a secret, but is not all of it."""
        return min(_start_of_unfinished(secret, data, start) for secret in self._secrets)


def _start_of_unfinished(secret: bytes, data: bytes, start: int) -> int:
    place = max(start, len(data) - len(secret) + 1)
    while (place := data.find(secret[:1], place)) >= 0:
        if secret.startswith(data[place:]):
            return place
        place += 1
    return len(data)
