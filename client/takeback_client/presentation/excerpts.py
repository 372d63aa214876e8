"""Cuts long output down to what a page or a model has room for."""

from __future__ import annotations

from takeback_client.values import as_text
from takeback_shared.excerpts import head_to_line_end, tail


def excerpt(data: bytes, room: int) -> str:
    """Keeps the start and the end, where a failure is usually explained, and says how much is missing."""
    if len(data) <= room:
        return as_text(data)
    start = head_to_line_end(data, room // 2)
    end = tail(data, room // 2)
    missing = len(data) - len(start) - len(end)
    return f"{as_text(start)}\n[… {missing:,} bytes left out …]\n{as_text(end)}"
