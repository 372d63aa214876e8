"""Unified diffs of lines. The work is bounded: past its budget, a diff gets longer instead of slower."""

from __future__ import annotations

import difflib
import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_CONTEXT = 3
# difflib is quadratic at best, so it only sees stretches with at most this many pairs of lines.
_SMALL_STRETCH = 40_000
Lines = Sequence[bytes]


class _Stretch(NamedTuple):
    old_start: int
    old_end: int
    new_start: int
    new_end: int


def unified(old_text: bytes, new_text: bytes) -> Iterator[bytes]:
    """The lines of the hunks. Only a line feed ends a line."""
    old, new = io.BytesIO(old_text).readlines(), io.BytesIO(new_text).readlines()
    hunks: list[list[_Stretch]] = []
    for edit in _edits(old, new):
        if hunks and edit.old_start - hunks[-1][-1].old_end <= 2 * _CONTEXT:
            hunks[-1].append(edit)
        else:
            hunks.append([edit])
    for hunk in hunks:
        first, last = hunk[0], hunk[-1]
        before, behind = min(_CONTEXT, first.old_start), min(_CONTEXT, len(old) - last.old_end)
        at = first.old_start - before
        yield b"@@ -%s +%s @@\n" % (
            _range(at, last.old_end + behind),
            _range(first.new_start - before, last.new_end + behind),
        )
        for edit in hunk:
            yield from _marked(b" ", old[at : edit.old_start])
            yield from _marked(b"-", old[edit.old_start : edit.old_end])
            yield from _marked(b"+", new[edit.new_start : edit.new_end])
            at = edit.old_end
        yield from _marked(b" ", old[at : at + behind])


def _edits(old: Lines, new: Lines) -> list[_Stretch]:
    """The stretches that differ, in order, by patience diff: lines that occur once on each side are matched first."""
    edits = []
    budget = 8 * (len(old) + len(new)) + 10 * _SMALL_STRETCH
    todo = [_Stretch(0, len(old), 0, len(new))]
    while todo:
        a, a_end, b, b_end = stretch = _trim(old, new, todo.pop())
        pairs = (a_end - a) * (b_end - b)
        if pairs and budget > 0:
            budget -= a_end - a + b_end - b
            matches = _anchors(old[a:a_end], new[b:b_end])
            if not matches and pairs <= _SMALL_STRETCH:
                budget -= pairs
                blocks = difflib.SequenceMatcher(None, old[a:a_end], new[b:b_end], autojunk=False).get_matching_blocks()
                matches = [(i + step, j + step) for i, j, length in blocks for step in range(length)]
            if matches:
                for i, j in reversed(matches):
                    if (a + i + 1, b + j + 1) != (a_end, b_end):
                        todo.append(_Stretch(a + i + 1, a_end, b + j + 1, b_end))
                    a_end, b_end = a + i, b + j
                todo.append(_Stretch(a, a_end, b, b_end))
                continue
        if a < a_end or b < b_end:
            edits.append(stretch)
    return edits


def _trim(old: Lines, new: Lines, stretch: _Stretch) -> _Stretch:
    a, a_end, b, b_end = stretch
    while a < a_end and b < b_end and old[a] == new[b]:
        a, b = a + 1, b + 1
    while a < a_end and b < b_end and old[a_end - 1] == new[b_end - 1]:
        a_end, b_end = a_end - 1, b_end - 1
    return _Stretch(a, a_end, b, b_end)


def _anchors(old: Lines, new: Lines) -> list[tuple[int, int]]:
    """The longest series of lines that are unique on both sides and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 and in_old.get(line) == 1}
    pairs = [(i, places[line]) for i, line in enumerate(old) if line in places]
    least_ends: list[int] = []
    lengths = []
    for _, j in pairs:
        length = bisect_left(least_ends, j)
        least_ends[length : length + 1] = [j]
        lengths.append(length)
    series: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(least_ends) - 1 - len(series):
            series.append(pair)
    return series[::-1]


def _range(start: int, end: int) -> bytes:
    return b"%d" % end if end - start == 1 else b"%d,%d" % (start + (end > start), end - start)


def _marked(mark: bytes, lines: Lines) -> Iterator[bytes]:
    for line in lines:
        yield mark + line if line.endswith(b"\n") else mark + line + b"\n\\ No newline at end of file\n"
