"""The `protect` check: some paths must not change."""

from __future__ import annotations

import functools
from itertools import chain

from takeback.invariant.v1.invariant_pb2 import EffectiveInvariant
from takeback.invariant.v1.verdict_pb2 import Verdict
from takeback.type.v1.change_pb2 import ENTRY_KIND_FOLDER, ENTRY_KIND_SYMLINK, Change, Entry
from takeback_invariant.checks import verdict_builders
from takeback_invariant.checks.change_reader import ChangeReader
from takeback_shared.globs import GlobError, Globs, check_globs
from takeback_shared.paths import full_path


def check_protected_paths(changes: ChangeReader, effective: EffectiveInvariant) -> Verdict:
    rule = effective.invariant
    protected = protected_paths(tuple(rule.protect.globs))
    every_change = chain.from_iterable(changes.pages(effective.resources))
    offenders = (full_path(change.resource, change.path) for change in every_change if protected.forbids(change))
    return verdict_builders.from_paths(rule, offenders)


class ProtectedPaths:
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
def protected_paths(globs: tuple[str, ...]) -> ProtectedPaths:
    """Raises `GlobError` for a glob that is invalid or can never match."""
    return ProtectedPaths(globs)


def _alters_what_is_below(entries: list[Entry]) -> bool:
    """A symlink, or a folder's new mode, alters the paths below it although none of them is listed as changed."""
    kinds = [entry.kind for entry in entries]
    return ENTRY_KIND_SYMLINK in kinds or kinds == [ENTRY_KIND_FOLDER, ENTRY_KIND_FOLDER]
