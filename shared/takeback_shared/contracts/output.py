"""The part of a command's output that is stored with its decision: all of it, or else its start and its end."""

from __future__ import annotations

# Together with the note between them, the two ends stay under 1 MiB.
_END_BYTES = (512 << 10) - 512


class OutputExcerpt:
    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        if len(self._kept) > 4 * _END_BYTES:  # Cutting moves the whole end, so it is not done for each read.
            self._cut()

    def take(self) -> tuple[bytes, bool]:
        """The excerpt, and whether its middle was left out. Its memory is freed."""
        self._cut()
        kept = self._kept
        self._kept = bytearray()
        if self._dropped:
            kept[_END_BYTES:_END_BYTES] = gap_note(self._dropped)
        return bytes(kept), self._dropped > 0

    def _cut(self) -> None:
        excess = len(self._kept) - 2 * _END_BYTES
        if excess > 0:
            del self._kept[_END_BYTES:-_END_BYTES]
            self._dropped += excess


def rest_of_excerpt(excerpt: bytes, printed_size: int, offset: int) -> bytes:
    """What an excerpt has of the output from `offset` on, for a reader who has had the bytes before that."""
    if printed_size <= 2 * _END_BYTES or offset <= _END_BYTES:
        return excerpt[offset:]
    unread = printed_size - offset
    if unread > _END_BYTES:
        return gap_note(unread - _END_BYTES) + excerpt[-_END_BYTES:]
    return excerpt[len(excerpt) - unread :]


def gap_note(size: int) -> bytes:
    return b"\n[takeback: %d bytes left out]\n" % size
