"""Finds what has changed in an overlay without walking its base."""

from __future__ import annotations

import functools
import os
import stat
from pathlib import Path

from takeback_sandbox.entries import join
from takeback_sandbox.files.index import Index, readable
from takeback_sandbox.files.walk import check_length, reporting_unreadable
from takeback_shared.paths import parent_of

_REPLACES_BASE = {"trusted.overlay.opaque", "trusted.overlay.redirect", "user.overlay.opaque"}


def scan_overlay(index: Index, base: Path, upper: Path) -> None:
    """Brings an index that started from the base's up to date, by looking only where the upper folder points."""
    paths = set()
    waiting = [b""]
    replaced: set[bytes] = set()
    while waiting:
        folder = waiting.pop()
        with readable(), reporting_unreadable(folder), os.scandir(join(bytes(upper), folder)) as children:
            for child in children:
                path = join(folder, child.name)
                paths.add(path)
                if child.is_dir(follow_symlinks=False) and not index.scope.leaves_out(path, stat.S_IFDIR):
                    check_length(path)
                    if _needs_scan(child.path, join(bytes(base), path)):
                        replaced.add(path)
                    else:
                        waiting.append(path)

    @functools.cache
    def is_scanned(folder: bytes) -> bool:
        return folder in replaced or bool(folder and is_scanned(parent_of(folder)))

    # What once differed from the base may have left the upper folder without trace.
    paths.update(path for path in index.touched if not is_scanned(parent_of(path)))
    index.has_unwatched = False
    index.update(paths)
    index.scan(list(replaced))


def _needs_scan(in_upper: bytes, in_base: bytes) -> bool:
    """Whether the base's index says nothing true of what is in this folder, or that can no longer be read."""
    if _REPLACES_BASE.intersection(os.listxattr(in_upper)):
        return True
    # A plain user's overlay does not mark a new folder.
    return not os.path.lexists(in_base) or not os.access(in_upper, os.X_OK)
