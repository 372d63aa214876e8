"""The patterns of one `.gitignore` file, matched as git matches them.

pathspec will not do here: its patterns also match all that is below a path, so `!src` would bring back `src/a.log`,
and it lacks git's bracket classes.
"""

from __future__ import annotations

import codecs
import re
import string
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache, cached

# A run of stars, an escaped character, a whole bracket expression, or any other character.
_TOKEN = re.compile(rb"\*+|\\.|\[[!^]?+\]?+(?:\[:[^\]]*:\]|\\.|[^\]\\])*+\]|.", re.DOTALL)
# Inside brackets: a named class, or a character, or a range.
_MEMBER = re.compile(rb"\[:([^\]]*):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
# A line up to its trailing spaces. An escaped space is not one of those.
_TRIMMED = re.compile(rb"(?: *+(?:\\.?|[^ ]))*+", re.DOTALL)
_CLASSES = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": re.escape(string.punctuation.encode()),
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}
_NEVER = rb"(?!)"
_CACHED_TEXT_BYTES = 256 << 10


class _GitignoreLine(NamedTuple):
    regex: re.Pattern[bytes]
    negated: bool
    folders_only: bool
    anchored: bool


class GitignorePatterns:
    def __init__(self, text: bytes) -> None:
        self.text_size = len(text)
        lines = [line.removesuffix(b"\r") for line in text.removeprefix(codecs.BOM_UTF8).split(b"\n")]
        self._latest_first = [_parse(line) for line in reversed(lines) if line and not line.startswith(b"#")]

    def ignores(self, path: bytes, *, is_folder: bool) -> bool | None:
        """Whether the last pattern that matches this very path ignores it. None if no pattern does."""
        # A pattern's regular expression ends each name with a slash.
        whole = path + b"/"
        name = whole[path.rfind(b"/") + 1 :]
        for regex, negated, folders_only, anchored in self._latest_first:
            if folders_only and not is_folder:
                continue
            if regex.fullmatch(whole if anchored else name):
                return not negated
        return None


@cached(LRUCache(_CACHED_TEXT_BYTES, getsizeof=lambda patterns: patterns.text_size + 100), lock=Lock())
def patterns_of(text: bytes) -> GitignorePatterns:
    return GitignorePatterns(text)


def _parse(line: bytes) -> _GitignoreLine:
    line = next(_TRIMMED.finditer(line))[0]
    glob = line.removeprefix(b"!").removesuffix(b"/")
    segments: list[list[bytes]] = [[]]
    for token in _TOKEN.findall(glob.removeprefix(b"/")):
        if token in (b"/", b"\\/"):
            segments.append([])
        else:
            segments[-1].append(token)
    if _spans_folders(segments[-1]):
        segments.append([b"*"])
    parts = [None if _spans_folders(segment) else _segment(segment) + b"/" for segment in segments]
    return _GitignoreLine(
        regex=re.compile(_join(parts, rb"(?:[^/]*/)")),
        negated=line.startswith(b"!"),
        folders_only=line.endswith(b"/"),
        anchored=b"/" in glob,
    )


def _spans_folders(segment: list[bytes]) -> bool:
    return len(segment) == 1 and segment[0].startswith(b"**")


def _segment(tokens: list[bytes]) -> bytes:
    return _join([None if token.startswith(b"*") else _character(token) for token in tokens], rb"[^/]")


def _join(parts: list[bytes | None], anything: bytes) -> bytes:
    """None stands for any number of `anything`. All but the last take the first fit, so nothing backtracks."""
    runs = [b""]
    for part in parts:
        if part is None:
            runs.append(b"")
        else:
            runs[-1] += part
    if len(runs) == 1:
        return runs[0]
    first, *middle, last = runs
    first_fits = b"".join(b"(?>%s*?%s)" % (anything, run) for run in middle)
    return first + first_fits + anything + b"*" + last


def _character(token: bytes) -> bytes:
    if token in (b"[", b"\\"):
        return _NEVER  # Left open, which git takes as matching nothing.
    if token == b"?":
        return rb"[^/]"
    if token.startswith(b"["):
        return _bracket_expression(token[1:-1])
    return re.escape(token[-1:])


def _bracket_expression(inside: bytes) -> bytes:
    members = b""
    if inside.startswith((b"!", b"^")):
        members = b"^"
        inside = inside[1:]
    for member in _MEMBER.finditer(inside):
        name, low, high = member.groups()
        if name is None:
            # A backward range matches only its first character.
            members += rb"\x%02x-\x%02x" % (ord(low), ord(max(low, high or low)))
        elif name in _CLASSES:
            members += _CLASSES[name]
        else:
            return _NEVER
    return rb"(?!/)[%s]" % members
