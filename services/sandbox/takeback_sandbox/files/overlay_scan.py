"""Finds what has changed in an overlay without walking its base."""

from __future__ import annotations

import functools
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.entries import join
from takeback_sandbox.files.clock import file_clock, stamp_error
from takeback_sandbox.files.index import Index, readable
from takeback_sandbox.files.walk import check_length, reporting_unreadable
from takeback_shared.paths import parent_of

_REPLACES_BASE = {"trusted.overlay.opaque", "trusted.overlay.redirect", "user.overlay.opaque"}


class _Stamp(NamedTuple):
    """Of an entry in the upper folder. No change to it leaves this the same."""

    inode: int
    change_time: int


class OverlayScanner:
    """Brings an index that started from the base's up to date, by looking only where the upper folder points."""

    def __init__(self, index: Index, base: Path, upper: Path) -> None:
        self._index = index
        self._base = bytes(base)
        self._upper = bytes(upper)
        self._stamps: dict[bytes, _Stamp] = {}
        """From the last scan. Looking a path up through the overlay costs far more than comparing these."""
        self._replaced: set[bytes] = set()
        """The folders of the last scan that hide the base's."""

    def scan(self) -> None:
        index = self._index
        clock = file_clock()
        earlier = self._stamps
        self._stamps = {}  # They stay forgotten if a path cannot be read.
        stamps, replaced = self._walk(earlier)

        @functools.cache
        def is_scanned(folder: bytes) -> bool:
            return folder in replaced or bool(folder and is_scanned(parent_of(folder)))

        paths = {path for path, stamp in stamps.items() if earlier.get(path) != stamp or not index.vouches_for(path)}
        # What once differed from the base may have left the upper folder without trace.
        paths.update(path for path in index.touched - stamps.keys() if not is_scanned(parent_of(path)))
        index.has_unwatched = False
        index.update(paths)
        index.scan(list(replaced))
        self._replaced = replaced
        self._stamps = {path: stamp for path, stamp in stamps.items() if _is_past(stamp, clock)}

    def _walk(self, earlier: dict[bytes, _Stamp]) -> tuple[dict[bytes, _Stamp], set[bytes]]:
        """It does not enter the folders that hide the base's, which it returns too."""
        stamps = {}
        replaced = set()
        waiting = [b""]
        while waiting:
            folder = waiting.pop()
            for path, status in self._children(folder):
                stamps[path] = _Stamp(status.st_ino, status.st_ctime_ns)
                if not stat.S_ISDIR(status.st_mode) or self._index.scope.leaves_out(path, stat.S_IFDIR):
                    continue
                is_as_before = earlier.get(path) == stamps[path]
                is_replaced = path in self._replaced if is_as_before else self._is_replaced(path)
                if is_replaced:
                    replaced.add(path)
                else:
                    waiting.append(path)
        return stamps, replaced

    def _children(self, folder: bytes) -> list[tuple[bytes, os.stat_result]]:
        found = []
        with readable(), reporting_unreadable(folder), os.scandir(join(self._upper, folder)) as children:
            for child in children:
                with suppress(FileNotFoundError):  # A process that lives on has just removed it.
                    found.append((join(folder, child.name), child.stat(follow_symlinks=False)))
        return found

    def _is_replaced(self, folder: bytes) -> bool:
        with readable(), reporting_unreadable(parent_of(folder)):
            check_length(folder)
            return _needs_scan(join(self._upper, folder), join(self._base, folder))


def _is_past(stamp: _Stamp, clock: int) -> bool:
    """Whether a change from that moment on would get a later stamp."""
    return stamp.change_time + stamp_error(stamp.change_time) < clock


def _needs_scan(in_upper: bytes, in_base: bytes) -> bool:
    """Whether the base's index says nothing true of what is in this folder, or that can no longer be read."""
    if _REPLACES_BASE.intersection(os.listxattr(in_upper)):
        return True
    # A plain user's overlay does not mark a new folder.
    return not os.path.lexists(in_base) or not os.access(in_upper, os.X_OK)
