"""Reads paths that a user or a repository names, and that may be missing, unreadable or lead anywhere."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

_MOST_LINKS = 40
_MOST_BYTES = 1 << 20


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def as_text(path: Path) -> str:
    return bytes(path).decode(errors="backslashreplace")


def is_inside(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def links_on_the_way(path: Path) -> dict[Path, str]:
    """Each symlink that an absolute path leads through, with its target."""
    links: dict[Path, str] = {}
    reached = Path("/")
    waiting = list(reversed(path.parts))
    followed = 0
    while waiting and followed < _MOST_LINKS:
        name = waiting.pop()
        step = reached.parent if name == ".." else reached / name
        if os.path.islink(step):
            links[step] = os.readlink(step)
            waiting += reversed(Path(links[step]).parts)
            followed += 1
        else:
            reached = step
    return links


def names_in(folder: Path) -> list[str]:
    """None if it cannot be listed, since the user's own tools could not do that either."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def text_of(file: Path) -> str:
    """Empty unless it is a readable file."""
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return ""
    with file.open("rb") as opened:
        return os.fsdecode(opened.read(_MOST_BYTES)).replace("\0", "")
