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
    lines = [line + b"\n" for line in whole]
    if rest:
        lines.append(rest)
    return lines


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
        start = _length_of_shared_first_lines(self.text, text)
        old = self.text[start:]
        new = text[start:]
        end = _length_of_shared_last_lines(old, new)
        old_middle = split_lines(old[: len(old) - end])
        new_middle = split_lines(new[: len(new) - end])
        first = text.count(b"\n", 0, start)
        middle = [author] * len(new_middle)
        matcher = SequenceMatcher(None, old_middle, new_middle, autojunk=len(new_middle) > _EXACT_LINES)
        for old_at, new_at, size in matcher.get_matching_blocks():
            middle[new_at : new_at + size] = self.authors[first + old_at : first + old_at + size]
        if any(operation == "delete" for operation, *_ in matcher.get_opcodes()):
            self.removers.append(author)
        self.authors[first : first + len(old_middle)] = middle
        self.text = text

    def copy(self) -> Authorship[Author]:
        other = Authorship[Author]()
        other.text = self.text
        other.authors = list(self.authors)
        return other

    def give_back(self, restorer: Author, earlier: Authorship[Author]) -> None:
        """Gives the lines that `restorer` has only brought back to those who had them in an earlier version."""
        traced = earlier.copy()
        traced.rewrite(self.text, restorer)
        for number, author in enumerate(self.authors):
            if author is restorer:
                self.authors[number] = traced.authors[number]


def _length_of_shared_first_lines(one: bytes, other: bytes) -> int:
    return other.rfind(b"\n", 0, _shared_start(one, other)) + 1


def _length_of_shared_last_lines(one: bytes, other: bytes) -> int:
    # With a line feed in front of each text, every whole line comes after one.
    one = b"\n" + one
    other = b"\n" + other
    shared_length = _shared_start(one[::-1], other[::-1])
    shared_end = other[len(other) - shared_length :]
    _, _, whole_lines = shared_end.partition(b"\n")
    return len(whole_lines)


def _shared_start(one: bytes, other: bytes) -> int:
    """How many bytes both start with, by bisection, which leaves the comparing to C."""
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect_left(lengths, True, key=lambda length: not one.startswith(memoryview(other)[:length]))
