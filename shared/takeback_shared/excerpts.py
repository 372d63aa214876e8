"""Takes the start or the end of long output, without cutting a UTF-8 character in two."""

from __future__ import annotations

_MAX_CHARACTER_BYTES = 4


def head(data: bytes, room: int) -> bytes:
    """As much of the start as fits in `room` bytes."""
    if len(data) <= room:
        return data
    return data[: _character_start(data, room)]


def head_to_line_end(data: bytes, room: int) -> bytes:
    """As `head`, but it stops at the end of a line if there is one in the second half of the room."""
    if len(data) <= room:
        return data
    newline = data.rfind(b"\n", room // 2, room)
    if newline == -1:
        return head(data, room)
    return data[: newline + 1]


def tail(data: bytes, room: int) -> bytes:
    """The last `room` bytes, and up to three more if they start inside a character."""
    if len(data) <= room:
        return data
    if room == 0:
        return b""
    return data[_character_start(data, len(data) - room) :]


def _character_start(data: bytes, position: int) -> int:
    """Where the character that holds this byte starts. Bytes that are not UTF-8 may be cut anywhere."""
    for start in range(position, max(position - _MAX_CHARACTER_BYTES, 0), -1):
        is_continuation = data[start] & 0b1100_0000 == 0b1000_0000
        if not is_continuation:
            return start
    return position
