"""The values that sandboxes exchange. Worker processes import this, so it imports little."""

from __future__ import annotations

import functools
import stat
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from takeback_shared.globs import Globs

# The numbers of takeback.type.v1.EntryKind.
FILE = 1
FOLDER = 2
SYMLINK = 3

Owner = tuple[int, int] | None
"""A user and a group, or None for those of this process."""


class Entry(NamedTuple):
    kind: int
    mode: int
    size: int
    data: bytes
    """A file's BLAKE3 hash, or a symlink's target."""


class Change(NamedTuple):
    path: bytes
    old: Entry | None
    new: Entry | None


class Conflict(NamedTuple):
    path: bytes
    reason: str
    """A phrase that follows the path: "changed on both sides"."""


class ConflictError(Exception):
    """Changes do not fit their target, and nothing of them was kept."""

    def __init__(self, conflicts: list[Conflict]) -> None:
        super().__init__(conflicts)
        self.conflicts = conflicts


class Listed(NamedTuple):
    """A path and what it holds."""

    path: bytes
    entry: Entry | None
    modify_time: int = 0
    """A file's, in nanoseconds since 1970."""


Listing = list[Listed]


class FileTime(NamedTuple):
    """The modification time that a file gets."""

    nanoseconds: int
    exact: bool
    """Whether the file gets that very time. Otherwise it gets a new one, and this only gives its place in the order."""


class Scope(NamedTuple):
    """Which paths belong to a resource."""

    exclude: tuple[str, ...] = ()
    without_git: bool = False

    def leaves_out(self, path: bytes, mode: int) -> bool:
        if self.without_git and path == b".git":
            return True
        return bool(self.exclude) and _compiled(self.exclude).match(path, is_folder=stat.S_ISDIR(mode))


@functools.lru_cache(maxsize=64)
def _compiled(globs: tuple[str, ...]) -> Globs:
    from takeback_shared.globs import Globs  # Most workers never need it, and start sooner without.

    return Globs(globs)


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def is_kind(entry: Entry | None, kind: int) -> bool:
    return entry is not None and entry.kind == kind


def not_folder(entry: Entry | None) -> Entry | None:
    return None if is_kind(entry, FOLDER) else entry


def only_folder(entry: Entry | None) -> Entry | None:
    return entry if is_kind(entry, FOLDER) else None
