"""Reads a streamed patch into numbered lines, keeping what fits on a page and counting the rest."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from takeback.checkpoint.v1.content_pb2 import ReadPatchResponse
from takeback.type.v1.change_pb2 import LAYOUT_STATEMENTS, Change
from takeback_client.values import as_text

_MAX_IGNORED_NAMES = 20
# What a line and a file cost on the page, beyond their text.
_LINE_BYTES = 60
_FILE_BYTES = 400
_HUNK = re.compile(rb"@@ -(\d+)(?:,\d+)? \+(\d+)")
_SAID_BY_THE_HEADING = (b"diff --git ", b"index ", b"--- ", b"+++ ", b"new file mode 100644", b"deleted file mode ")
_KINDS = {b"+": "add", b"-": "cut", b" ": "same"}


class Line(NamedTuple):
    kind: str
    text: str
    old: int | None = None
    new: int | None = None


@dataclass
class FilePatch:
    change: Change
    lines: list[Line] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    left_off: int = 0
    """How many lines did not fit."""

    @property
    def path(self) -> bytes:
        return self.change.resource.encode() + b"/" + self.change.path

    @property
    def is_statement(self) -> bool:
        return self.change.layout == LAYOUT_STATEMENTS


@dataclass
class Patch:
    files: list[FilePatch] = field(default_factory=list)
    change_count: int = 0
    added: int = 0
    removed: int = 0
    ignored: list[bytes] = field(default_factory=list)
    """The first of the paths that git ignores, which Apply leaves out."""
    ignored_count: int = 0

    @property
    def is_whole(self) -> bool:
        return len(self.files) == self.change_count and not any(file.left_off for file in self.files)


def read_patch(pieces: Iterable[ReadPatchResponse], room: int, *, include_ignored: bool) -> Patch:
    """Keeps about `room` bytes of lines and as many of headings. No file gets more than half of what is left."""
    patch, most_files = Patch(), room // _FILE_BYTES
    for change, text in _by_change(pieces):
        file = FilePatch(change)
        if change.ignored and not include_ignored:
            patch.ignored_count += 1
            patch.ignored += [file.path][: _MAX_IGNORED_NAMES - len(patch.ignored)]
            continue
        listed = len(patch.files) < most_files
        room -= _fill(file, text, room // 2 if listed else 0)
        patch.change_count += 1
        patch.added += file.added
        patch.removed += file.removed
        if listed:
            patch.files.append(file)
    return patch


def _by_change(pieces: Iterable[ReadPatchResponse]) -> Iterator[tuple[Change, bytes]]:
    change: Change | None = None
    texts: list[bytes] = []
    for piece in pieces:
        if piece.HasField("change"):
            if change is not None:
                yield change, b"".join(texts)
            change, texts = piece.change, []
        texts.append(piece.text)
    if change is not None:
        yield change, b"".join(texts)


def _fill(file: FilePatch, text: bytes, room: int) -> int:
    """Returns the room that it used."""
    lines = text.split(b"\n")[:-1]
    used = 0
    for line in _statement_lines(lines) if file.is_statement else _file_lines(lines):
        file.added += line.kind == "add"
        file.removed += line.kind == "cut"
        cost = len(line.text) + _LINE_BYTES
        if file.left_off or used + cost > room:
            file.left_off += 1
        else:
            file.lines.append(line)
            used += cost
    return used


def _file_lines(lines: Iterable[bytes]) -> Iterator[Line]:
    in_hunk, old, new = False, 0, 0
    for raw in lines:
        # A patch that git would refuse, such as one inside a `.git`, comes as comments. Apply may still write it.
        line = raw.removeprefix(b"# ")
        if hunk := _HUNK.match(line):
            in_hunk, old, new = True, int(hunk[1]), int(hunk[2])
            yield Line("hunk", as_text(line))
        elif in_hunk and (kind := _KINDS.get(line[:1])):
            yield Line(kind, as_text(line[1:]), None if kind == "add" else old, None if kind == "cut" else new)
            old, new = old + (kind != "add"), new + (kind != "cut")
        elif line.startswith(_SAID_BY_THE_HEADING):
            in_hunk = False
        else:
            yield Line("note", as_text(line))


def _statement_lines(lines: Iterable[bytes]) -> Iterator[Line]:
    for raw in lines:
        if raw.startswith((b"#   + ", b"#   - ")):
            yield Line(_KINDS[raw[4:5]], as_text(raw[6:]))
        else:
            yield Line("same" if raw.startswith(b"#   ") else "hunk", as_text(raw[2:].removeprefix(b"  ")))
