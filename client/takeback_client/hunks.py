"""The hunks of a change's patch: to count its lines, or to choose some for a partial Apply."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from takeback.type.v1 import selection_pb2
from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, LAYOUT_FILES, Change
from takeback_shared.contracts.selections import LineRange
from takeback_shared.paths import full_path

_HEADER = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@\n")
_BINARY = re.compile(rb"^(?:# )?Binary files ", re.MULTILINE)


@dataclass(frozen=True)
class Hunk:
    """Some changed lines of one file, with the unchanged ones around them."""

    change: Change
    lines: tuple[bytes, ...]
    """Each starts with `+`, `-` or a space. One without a line end is followed by the patch's remark on that."""
    old_start: int
    """How many of the old file's lines come before it."""
    new_start: int

    @property
    def path(self) -> bytes:
        """As `resource/path`."""
        return full_path(self.change.resource, self.change.path)

    @property
    def text(self) -> bytes:
        """As a patch has it."""
        ranges = b"-%d,%d +%d,%d" % (*self._old_range.in_header(), *self._new_range.in_header())
        return b"@@ %s @@\n%s" % (ranges, b"".join(self.lines))

    def split(self) -> list[Hunk]:
        """One hunk for each run of changed lines. Neighbours share the unchanged lines between them."""
        runs = [tuple(run) for _, run in groupby(self.lines, key=_is_unchanged)]
        pieces = []
        rest = self
        for number, run in enumerate(runs):
            if not _is_unchanged(run[0]):
                before = runs[number - 1] if number else ()
                after = runs[number + 1] if number + 1 < len(runs) else ()
                pieces.append(replace(rest, lines=before + run + after))
                passed = replace(rest, lines=before + run)
                rest = replace(rest, old_start=passed._old_range.end, new_start=passed._new_range.end)
        return pieces

    def to_message(self) -> selection_pb2.Hunk:
        old_start, old_count = self._old_range.in_header()
        new_start, new_count = self._new_range.in_header()
        return selection_pb2.Hunk(
            path=self.path,
            old_content_id=self.change.old_entry.content_id,
            new_content_id=self.change.new_entry.content_id,
            old_start=old_start,
            old_count=old_count,
            new_start=new_start,
            new_count=new_count,
        )

    @property
    def _old_range(self) -> LineRange:
        return LineRange(self.old_start, self.old_start + len(self.lines) - _count(self, b"+"))

    @property
    def _new_range(self) -> LineRange:
        return LineRange(self.new_start, self.new_start + len(self.lines) - _count(self, b"-"))


class ChangeStat(NamedTuple):
    """How much one path changes. Lines are counted only in text files and symlinks."""

    change: Change
    added_lines: int
    removed_lines: int
    binary: bool


def stat_of(change: Change, text: bytes) -> ChangeStat:
    """`text` is the change's patch, without the content of a binary file."""
    if change.layout != LAYOUT_FILES:
        return ChangeStat(change, 0, 0, binary=False)
    hunks = _parse(change, text)
    added = sum(_count(hunk, b"+") for hunk in hunks)
    removed = sum(_count(hunk, b"-") for hunk in hunks)
    return ChangeStat(change, added, removed, binary=_BINARY.search(text) is not None)


def hunks_of(change: Change, text: bytes) -> list[Hunk]:
    """Only an edited text file has hunks that can be applied apart."""
    stays_a_file = change.old_entry.kind == change.new_entry.kind == ENTRY_KIND_FILE and not change.old_path
    if change.layout != LAYOUT_FILES or not stays_a_file:
        return []
    return _parse(change, text)


def _parse(change: Change, text: bytes) -> list[Hunk]:
    found: list[tuple[re.Match[bytes], list[bytes]]] = []
    lines: list[bytes] = []
    for given in io.BytesIO(text):
        # A patch that git would refuse, such as one inside a `.git`, comes as comments.
        line = given.removeprefix(b"# ")
        if header := _HEADER.fullmatch(line):
            lines = []
            found.append((header, lines))
        elif line.startswith(b"diff --git "):
            lines = []  # What comes before the next header belongs to no hunk.
        elif line.startswith(b"\\"):
            lines[-1] += line
        else:
            lines.append(line)
    return [
        Hunk(change, tuple(lines), _start(header[1], header[2]), _start(header[3], header[4]))
        for header, lines in found
    ]


def _start(first_line: bytes, count: bytes | None) -> int:
    return LineRange.from_header(int(first_line), int(count or b"1")).start


def _count(hunk: Hunk, mark: bytes) -> int:
    return sum(line.startswith(mark) for line in hunk.lines)


def _is_unchanged(line: bytes) -> bool:
    return line.startswith(b" ")
