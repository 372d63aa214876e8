"""Finds what has changed in an overlay without walking its base."""

from __future__ import annotations

import functools
import operator
import os
import stat
from pathlib import Path

from takeback_sandbox.entries import join
from takeback_sandbox.files.clock import file_clock, stamp_error
from takeback_sandbox.files.index import Index, readable
from takeback_sandbox.files.walk import check_length, folders_among, reporting_unreadable, statuses_in
from takeback_shared.paths import parent_of

_REPLACES_BASE = {"trusted.overlay.opaque", "trusted.overlay.redirect", "user.overlay.opaque"}
# By name, the inode and change time of each entry in one of the upper folders. No change leaves both the same.
_Stamps = dict[bytes, tuple[int, int]]
_STAMP = operator.attrgetter("st_ino", "st_ctime_ns")


class OverlayScanner:
    """Brings an index that started from the base's up to date, by looking only where the upper folder points."""

    def __init__(self, index: Index, base: Path, upper: Path) -> None:
        self._index = index
        self._base = bytes(base)
        self._upper = bytes(upper)
        self._stamps: dict[bytes, _Stamps] = {}
        """By folder, from the last scan. Looking a path up through the overlay costs far more than comparing these."""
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

        paths: set[bytes] = set()
        for folder, found in stamps.items():
            names = index.not_vouched_for(folder, found)
            if found != earlier.get(folder):
                names.update(name for name, _ in found.items() - earlier.get(folder, {}).items())
            paths.update(join(folder, name) for name in names)
        # What once differed from the base may have left the upper folder without trace.
        for path in index.touched:
            folder, _, name = path.rpartition(b"/")
            if name not in stamps.get(folder, ()) and not is_scanned(folder):
                paths.add(path)
        index.has_unwatched = False
        index.update(paths)
        index.scan(list(replaced))
        self._replaced = replaced
        self._stamps = {
            folder: found if found == earlier.get(folder) else _past(found, clock) for folder, found in stamps.items()
        }

    def _walk(self, earlier: dict[bytes, _Stamps]) -> tuple[dict[bytes, _Stamps], set[bytes]]:
        """It does not enter the folders that hide the base's, which it returns too."""
        stamps = {}
        replaced = set()
        waiting = [b""]
        while waiting:
            folder = waiting.pop()
            with readable():
                statuses = statuses_in(self._upper, folder)
            stamps[folder] = dict(zip(statuses, map(_STAMP, statuses.values()), strict=True))
            for name in folders_among(statuses):
                path = join(folder, name)
                if self._index.scope.leaves_out(path, stat.S_IFDIR):
                    continue
                is_as_before = earlier.get(folder, {}).get(name) == stamps[folder][name]
                is_replaced = path in self._replaced if is_as_before else self._is_replaced(path)
                if is_replaced:
                    replaced.add(path)
                else:
                    waiting.append(path)
        return stamps, replaced

    def _is_replaced(self, folder: bytes) -> bool:
        with readable(), reporting_unreadable(parent_of(folder)):
            check_length(folder)
            return _needs_scan(join(self._upper, folder), join(self._base, folder))


def _past(stamps: _Stamps, clock: int) -> _Stamps:
    """Those that a change from that moment on would move."""
    return {name: (inode, time) for name, (inode, time) in stamps.items() if time + stamp_error(time) < clock}


def _needs_scan(in_upper: bytes, in_base: bytes) -> bool:
    """Whether the base's index says nothing true of what is in this folder, or that can no longer be read."""
    if _REPLACES_BASE.intersection(os.listxattr(in_upper)):
        return True
    # A plain user's overlay does not mark a new folder.
    return not os.path.lexists(in_base) or not os.access(in_upper, os.X_OK)
