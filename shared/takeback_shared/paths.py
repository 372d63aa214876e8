r"""Paths, which are bytes: their parts, and their one reversible text form.

In that form a backslash becomes `\\`, and each byte that is not part of valid UTF-8 becomes `\xNN`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from takeback_shared.text import and_more

_ESCAPE = re.compile(rb"\\(\\|x(?P<hex>[0-9a-f]{2}))")
_DRAFT = re.compile(rb"\.takeback-[0-9a-f]{16}")
_CONTROL = re.compile("[\x00-\x1f\x7f]")


def full_path(resource: str, path: bytes) -> bytes:
    """A path with its resource's short name in front. The resource's top folder has the empty path."""
    if not path:
        return resource.encode()
    return resource.encode() + b"/" + path


def parent_of(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def ancestors(path: bytes) -> Iterator[bytes]:
    """The folders above a path, nearest first, without the top one."""
    while path := parent_of(path):
        yield path


def ancestors_and_top(path: bytes) -> Iterator[bytes]:
    """As `ancestors`, and then the top folder, unless the path is that."""
    while path:
        path = parent_of(path)
        yield path


def path_to_text(path: bytes) -> str:
    return path.replace(b"\\", b"\\\\").decode(errors="backslashreplace")


def path_from_text(text: str) -> bytes:
    raw = text.encode(errors="surrogateescape")
    return _ESCAPE.sub(_unescape, raw)


def path_in_message(path: bytes) -> str:
    """The text form with control characters escaped too, so that a message stays on one line."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", path_to_text(path))


def paths_in_message(paths: Sequence[bytes], limit: int = 3) -> str:
    """The first few, and how many more there are."""
    return and_more([path_in_message(path) for path in paths[:limit]], len(paths))


def _unescape(escape: re.Match[bytes]) -> bytes:
    if escape["hex"] is None:
        return b"\\"
    return bytes.fromhex(escape["hex"].decode())


def new_draft_name() -> bytes:
    """The name under which the sandbox service writes a file, before it renames that into place."""
    return b".takeback-" + os.urandom(8).hex().encode()


def is_draft(path: bytes) -> bool:
    return _DRAFT.fullmatch(path.rpartition(b"/")[2]) is not None
