"""Follows who wrote each line of a file through its versions."""

from __future__ import annotations

from bisect import bisect_left
from difflib import SequenceMatcher
from typing import Generic, TypeVar

Author = TypeVar("Author")
# Above this many lines, very common ones are not used to line versions up, which would take quadratic time.
_EXACT_LINES = 2000


def split_lines(content: bytes) -> list[bytes]:
    *whole, rest = content.split(b"\n")
    return [line + b"\n" for line in whole] + ([rest] if rest else [])


class Authorship(Generic[Author]):
    """A text, and the author of each of its lines."""

    def __init__(self) -> None:
        self.text = b""
        self.authors: list[Author] = []
        self.removers: list[Author] = []
        """Those who removed lines and put none in their place, which no line can tell."""

    def rewrite(self, text: bytes, author: Author) -> None:
        """Lines that were there keep their authors, and the rest are this one's. Only those that differ are split."""
        if text == self.text:
            return
        start = text.rfind(b"\n", 0, _shared_start(self.text, text)) + 1
        old, new = self.text[start:], text[start:]
        # The shared end counts from a line feed on, and one stands for the start of each side.
        shared = (b"\n" + new)[len(new) + 1 - _shared_start(old[::-1] + b"\n", new[::-1] + b"\n") :]
        end = len(shared.partition(b"\n")[2])
        old_middle, new_middle = split_lines(old[: len(old) - end]), split_lines(new[: len(new) - end])
        first = text.count(b"\n", 0, start)
        middle = [author] * len(new_middle)
        matcher = SequenceMatcher(None, old_middle, new_middle, autojunk=len(new_middle) > _EXACT_LINES)
        for old_at, new_at, size in matcher.get_matching_blocks():
            middle[new_at : new_at + size] = self.authors[first + old_at : first + old_at + size]
        if any(operation == "delete" for operation, *_ in matcher.get_opcodes()):
            self.removers.append(author)
        self.authors[first : first + len(old_middle)] = middle
        self.text = text


def _shared_start(one: bytes, other: bytes) -> int:
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect_left(lengths, True, key=lambda length: not one.startswith(memoryview(other)[:length]))
