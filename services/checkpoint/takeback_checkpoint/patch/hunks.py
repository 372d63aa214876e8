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


class Stretch(NamedTuple):
    """A range of lines on each side."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


class _LinePair(NamedTuple):
    """The positions of two equal lines."""

    old: int
    new: int


def unified(old_text: bytes, new_text: bytes) -> Iterator[bytes]:
    """The lines of the hunks. Only a line feed ends a line."""
    old = io.BytesIO(old_text).readlines()
    new = io.BytesIO(new_text).readlines()
    hunks: list[list[Stretch]] = []
    for edit in edits_between(old, new):
        if hunks and edit.old_start - hunks[-1][-1].old_end <= 2 * _CONTEXT:
            hunks[-1].append(edit)
        else:
            hunks.append([edit])
    for hunk in hunks:
        yield from _hunk_lines(old, new, hunk)


def _hunk_lines(old: Lines, new: Lines, edits: list[Stretch]) -> Iterator[bytes]:
    first = edits[0]
    last = edits[-1]
    context_before = min(_CONTEXT, first.old_start)
    context_after = min(_CONTEXT, len(old) - last.old_end)
    old_range = _range(first.old_start - context_before, last.old_end + context_after)
    new_range = _range(first.new_start - context_before, last.new_end + context_after)
    yield b"@@ -%s +%s @@\n" % (old_range, new_range)
    position = first.old_start - context_before
    for edit in edits:
        yield from _marked(b" ", old[position : edit.old_start])
        yield from _marked(b"-", old[edit.old_start : edit.old_end])
        yield from _marked(b"+", new[edit.new_start : edit.new_end])
        position = edit.old_end
    yield from _marked(b" ", old[position : position + context_after])


def edits_between(old: Lines, new: Lines) -> list[Stretch]:
    """The stretches that differ, in order, by patience diff: lines that occur once on each side are matched first."""
    edits = []
    budget = 8 * (len(old) + len(new)) + 10 * _SMALL_STRETCH
    todo = [Stretch(0, len(old), 0, len(new))]
    while todo:
        stretch = _without_equal_ends(old, new, todo.pop())
        old_lines = old[stretch.old_start : stretch.old_end]
        new_lines = new[stretch.new_start : stretch.new_end]
        pair_count = len(old_lines) * len(new_lines)
        matches = []
        if pair_count > 0 and budget > 0:
            budget -= len(old_lines) + len(new_lines)
            matches = unique_matches(old_lines, new_lines)
            if not matches and pair_count <= _SMALL_STRETCH:
                budget -= pair_count
                matches = _difflib_matches(old_lines, new_lines)
        if matches:
            todo += reversed(_between_matches(stretch, matches))
        elif old_lines or new_lines:
            edits.append(stretch)
    return edits


def _without_equal_ends(old: Lines, new: Lines, stretch: Stretch) -> Stretch:
    old_start, old_end, new_start, new_end = stretch
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start += 1
        new_start += 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end -= 1
        new_end -= 1
    return Stretch(old_start, old_end, new_start, new_end)


def _between_matches(stretch: Stretch, matches: list[_LinePair]) -> list[Stretch]:
    """What is left of a stretch, in order. The positions in `matches` are relative to it."""
    gaps = []
    old_start = stretch.old_start
    new_start = stretch.new_start
    for match in matches:
        old_end = stretch.old_start + match.old
        new_end = stretch.new_start + match.new
        if old_start < old_end or new_start < new_end:
            gaps.append(Stretch(old_start, old_end, new_start, new_end))
        old_start = old_end + 1
        new_start = new_end + 1
    gaps.append(Stretch(old_start, stretch.old_end, new_start, stretch.new_end))
    return gaps


def unique_matches(old: Lines, new: Lines) -> list[_LinePair]:
    """The longest series of lines that are unique on both sides and in the same order."""
    old_counts = Counter(old)
    new_counts = Counter(new)
    new_positions = {line: at for at, line in enumerate(new) if new_counts[line] == 1 and old_counts.get(line) == 1}
    pairs = [_LinePair(at, new_positions[line]) for at, line in enumerate(old) if line in new_positions]
    # Patience sorting: each pair goes on the first pile whose top is not below it, and a series has one from each pile.
    pile_tops: list[int] = []
    piles = []
    for pair in pairs:
        pile = bisect_left(pile_tops, pair.new)
        if pile == len(pile_tops):
            pile_tops.append(pair.new)
        else:
            pile_tops[pile] = pair.new
        piles.append(pile)
    series = []
    wanted_pile = len(pile_tops) - 1
    for pair, pile in zip(reversed(pairs), reversed(piles), strict=True):
        if pile == wanted_pile:
            series.append(pair)
            wanted_pile -= 1
    series.reverse()
    return series


def _difflib_matches(old: Lines, new: Lines) -> list[_LinePair]:
    blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    return [_LinePair(block.a + offset, block.b + offset) for block in blocks for offset in range(block.size)]


def _range(start: int, end: int) -> bytes:
    """Lines count from 1, and an empty range is given by the line before it."""
    length = end - start
    if length == 0:
        return b"%d,0" % start
    if length == 1:
        return b"%d" % (start + 1)
    return b"%d,%d" % (start + 1, length)


def _marked(mark: bytes, lines: Lines) -> Iterator[bytes]:
    for line in lines:
        if line.endswith(b"\n"):
            yield mark + line
        else:
            yield mark + line + b"\n\\ No newline at end of file\n"
