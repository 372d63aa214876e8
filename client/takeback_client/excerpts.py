"""Cuts long output down to what a page or a model has room for."""

from __future__ import annotations

from takeback_client.values import as_text


def excerpt(data: bytes, room: int) -> str:
    """Keeps the start and the end, where a failure is usually explained, and says how much is missing."""
    if len(data) <= room:
        return as_text(data)
    start = first_part(data, room // 2)
    end = data[_character_start(data, len(data) - room // 2) :]
    return f"{as_text(start)}\n[… {len(data) - len(start) - len(end):,} bytes left out …]\n{as_text(end)}"


def first_part(data: bytes, room: int) -> bytes:
    """As much as fits, ending at a line's end if one is near, and never inside a UTF-8 character."""
    if len(data) <= room:
        return data
    return data[: data.rfind(b"\n", room // 2, room) + 1 or _character_start(data, room)]


def _character_start(data: bytes, at: int) -> int:
    return next((start for start in range(at, max(at - 4, 0), -1) if data[start] & 0xC0 != 0x80), at)
