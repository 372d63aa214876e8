"""The changes that a `protect` rule forbids. No I/O."""

from __future__ import annotations

import functools

from takeback.type.v1.change_pb2 import ENTRY_KIND_FOLDER, ENTRY_KIND_SYMLINK, Change, Entry
from takeback_shared.globs import GlobError, Globs, check_globs


class Protection:
    def __init__(self, globs: tuple[str, ...]) -> None:
        if not globs:
            raise GlobError("`protect` has no glob. List the paths that must not change")
        check_globs(globs)
        self._globs = Globs(globs)

    def forbids(self, change: Change) -> bool:
        path = change.path
        entries = [entry for entry in (change.old_entry, change.new_entry) if entry.kind]
        as_folder = {entry.kind == ENTRY_KIND_FOLDER for entry in entries}
        if any(self._globs.match(path, is_folder=is_folder) for is_folder in as_folder):
            return True
        if not _alters_what_is_below(entries):
            return False
        # A symlink can stand where a protected folder would be, so here it counts as one.
        return not path or self._globs.match(path, is_folder=True) or self._globs.lead_through(path)


@functools.lru_cache(maxsize=256)
def protection(globs: tuple[str, ...]) -> Protection:
    """Raises `GlobError` for a glob that is invalid or can never match."""
    return Protection(globs)


def _alters_what_is_below(entries: list[Entry]) -> bool:
    """A folder's new mode and a symlink do so without any path below them being listed as changed."""
    kinds = [entry.kind for entry in entries]
    return ENTRY_KIND_SYMLINK in kinds or kinds == [ENTRY_KIND_FOLDER, ENTRY_KIND_FOLDER]
