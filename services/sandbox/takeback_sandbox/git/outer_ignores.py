"""Rewrites the ignore patterns of the folders above a subfolder, so that they mean the same at its own top."""

from __future__ import annotations

import codecs
import fnmatch
import re
from collections.abc import Iterator, Sequence

_TRAILING_SPACES = re.compile(rb"(?<!\\) +\Z")
_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)
_ANY_FOLDERS = b"**"
_CLASSES = {b"[:alpha:]": b"A-Za-z", b"[:digit:]": b"0-9", b"[:alnum:]": b"A-Za-z0-9"}
_CLASSES |= {b"[:lower:]": b"a-z", b"[:upper:]": b"A-Z", b"[:xdigit:]": b"0-9A-Fa-f"}


def patterns_below(text: bytes, names: Sequence[bytes]) -> bytes:
    """`names` lead from the folder that the patterns are relative to, down to one that they do not ignore."""
    lines: list[bytes] = []
    for line in text.removeprefix(codecs.BOM_UTF8).split(b"\n"):
        pattern = _TRAILING_SPACES.sub(b"", line.removesuffix(b"\r"))
        if pattern and not pattern.startswith(b"#"):
            lines += _rewritten(pattern, names)
    return b"".join(line + b"\n" for line in lines)


def _rewritten(pattern: bytes, names: Sequence[bytes]) -> Iterator[bytes]:
    glob = pattern.removeprefix(b"!").removesuffix(b"/")
    if b"/" not in glob:  # It matches a name at any depth.
        yield pattern
        return
    start = b"!/" if pattern.startswith(b"!") else b"/"
    end = b"/" if pattern.endswith(b"/") else b""
    remainders = {tuple(glob.removeprefix(b"/").split(b"/"))}
    for name in names:
        remainders = {rest for segments in remainders for rest in _after(segments, name)}
    for rest in sorted(remainders):
        if rest:
            yield start + b"/".join(rest) + end


def _after(segments: tuple[bytes, ...], name: bytes) -> Iterator[tuple[bytes, ...]]:
    """What can be left of a pattern once it has matched this folder."""
    if not segments:
        return
    if segments[0] == _ANY_FOLDERS:
        yield segments
        yield from _after(segments[1:], name)
    elif _matches(segments[0], name):
        yield segments[1:]


def _matches(segment: bytes, name: bytes) -> bool:
    glob = segment.replace(b"[^", b"[!")
    for class_name, members in _CLASSES.items():
        glob = glob.replace(class_name, members)
    glob = _ESCAPE.sub(lambda found: b"[%b]" % found[1] if found[1] in b"*?[" else found[1], glob)
    return fnmatch.fnmatchcase(name, glob)
