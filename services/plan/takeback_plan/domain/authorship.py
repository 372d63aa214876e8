"""Follows who wrote each line of a file through its versions."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import TypeVar

Author = TypeVar("Author")
# Above this many lines, very common ones are not used to line versions up, which would take quadratic time.
_EXACT_LINES = 2000


def split_lines(content: bytes) -> list[bytes]:
    *whole, rest = content.split(b"\n")
    return [line + b"\n" for line in whole] + ([rest] if rest else [])


def rewritten(lines: Sequence[tuple[bytes, Author]], content: bytes, author: Author) -> list[tuple[bytes, Author]]:
    """The lines of the next version. Those that were there keep their authors, and the rest are this one's."""
    old, new = [text for text, _ in lines], split_lines(content)
    shorter = min(len(old), len(new))
    start = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    end = next((at for at in range(shorter - start) if old[-1 - at] != new[-1 - at]), shorter - start)
    old_middle, new_middle = old[start : len(old) - end], new[start : len(new) - end]
    middle = [(text, author) for text in new_middle]
    matcher = SequenceMatcher(None, old_middle, new_middle, autojunk=len(new_middle) > _EXACT_LINES)
    for old_at, new_at, size in matcher.get_matching_blocks():
        middle[new_at : new_at + size] = lines[start + old_at : start + old_at + size]
    return [*lines[:start], *middle, *lines[len(lines) - end :]]
