"""Tells which excluded paths a step wrote or removed, without looking through them at every step."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from takeback_sandbox.entries import join
from takeback_sandbox.files.change_watcher import ChangeWatcher
from takeback_shared.paths import ancestors

# A user's watches are limited, and the watchers that checkpoints rely on need them more.
_MOST_WATCHED_FOLDERS = 50_000


class ExcludedChanges(NamedTuple):
    """Each path is an outermost excluded one, and stands for all that is in it."""

    written: list[bytes]
    removed: list[bytes]


class _Stamp(NamedTuple):
    is_folder: bool
    inode: int
    change_time: int


class ExcludedWatch:
    """An excluded folder is walked once, to watch it, and again after a step has changed the folders inside it.

    Only one that cannot be watched is searched after each step.
    """

    def __init__(self, top: bytes, mount_points: Collection[bytes]) -> None:
        """Read-only folders are mounted at `mount_points`, which the sandbox makes if they are missing."""
        self._top = top
        self._mount_points = mount_points
        self._watcher = ChangeWatcher(top)
        self._before: dict[bytes, _Stamp] = {}
        # For each folder that is watched, how many watches that takes.
        self._watched: dict[bytes, int] = {}
        self._too_large: set[bytes] = set()

    def begin(self, excluded: Iterable[bytes]) -> None:
        self._take_touched()
        stamps = self._stamps(excluded)
        folders = {path for path, stamp in stamps.items() if stamp.is_folder}
        if any(path not in folders or stamps[path].inode != self._before[path].inode for path in self._watched):
            self.close()  # A watch follows its folder, wherever that has gone.
        self._before = stamps
        self._too_large &= folders
        for folder in folders - self._watched.keys() - self._too_large:
            self._watch(folder)

    @property
    def must_search(self) -> bool:
        return bool(self._too_large)

    def drain(self) -> None:
        self._watcher.drain()

    def end(self, excluded: Iterable[bytes], clock: int) -> ExcludedChanges:
        """`clock` is when the step began."""
        touched = self._take_touched()
        now = self._stamps([*excluded, *self._before])
        written = [path for path, stamp in now.items() if path in touched or self._was_written(path, stamp, clock)]
        return ExcludedChanges(written, [path for path in self._before if path not in now])

    def close(self) -> None:
        self._watcher.close()
        self._watched.clear()

    def _was_written(self, path: bytes, stamp: _Stamp, clock: int) -> bool:
        if path not in self._before:
            return not all(map(self._leads_to_a_mount_point, self._paths_from(path)))
        if stamp != self._before[path]:
            return True
        if not stamp.is_folder or path in self._watched:
            return False
        return any(found.change_time >= clock for found in map(self._stamp, self._paths_from(path)) if found)

    def _leads_to_a_mount_point(self, path: bytes) -> bool:
        return any(point == path or point.startswith(path + b"/") for point in self._mount_points)

    def _watch(self, folder: bytes) -> None:
        room = _MOST_WATCHED_FOLDERS - sum(self._watched.values())
        folders = list(islice(self._paths_from(folder, only_folders=True), room + 1))
        if len(folders) > room:
            self._too_large.add(folder)
            return
        self._watcher.watch(folders)
        if self._watcher.is_watching:
            self._watched[folder] = len(folders)
        else:
            self._too_large |= {folder, *self._watched}
            self._watched.clear()

    def _take_touched(self) -> set[bytes]:
        """The watched folders in which something has happened."""
        paths, is_complete = self._watcher.take()
        touched = {above for path in paths for above in ancestors(path) if above in self._watched}
        if not self._watcher.is_watching:
            self._watched.clear()
        elif not is_complete:  # They may have new folders.
            self._watched = {folder: count for folder, count in self._watched.items() if folder not in touched}
        return touched

    def _stamps(self, excluded: Iterable[bytes]) -> dict[bytes, _Stamp]:
        paths = set(excluded)
        stamps = {}
        for path in paths:
            is_outermost = paths.isdisjoint(ancestors(path))
            if is_outermost and path not in self._mount_points and (stamp := self._stamp(path)):
                stamps[path] = stamp
        return stamps

    def _stamp(self, path: bytes) -> _Stamp | None:
        try:
            status = os.lstat(join(self._top, path))
        except OSError:
            return None  # It is gone, or where no step can reach it either.
        return _Stamp(stat.S_ISDIR(status.st_mode), status.st_ino, status.st_ctime_ns)

    def _paths_from(self, top: bytes, only_folders: bool = False) -> Iterator[bytes]:
        """A path and all below it, less what is in a folder that cannot be read."""
        yield top
        stamp = self._stamp(top)
        waiting = [top] if stamp and stamp.is_folder else []
        while waiting:
            folder = waiting.pop()
            try:
                with os.scandir(join(self._top, folder)) as entries:
                    children = [(join(folder, each.name), each.is_dir(follow_symlinks=False)) for each in entries]
            except OSError:
                continue
            waiting += [path for path, is_folder in children if is_folder]
            yield from (path for path, is_folder in children if is_folder or not only_folders)
