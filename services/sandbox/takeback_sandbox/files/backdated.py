"""Finds the sources that a command replaced by older files, and that a build tool would so take for built already."""

from __future__ import annotations

import bisect
import os
import stat
import time
from collections.abc import Collection, Mapping

from takeback_sandbox.entries import FILE, Entry, FileTime, is_kind
from takeback_sandbox.errors import reading
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.ignored import IgnoredPaths
from takeback_sandbox.files.index import Index
from takeback_shared.contracts.file_times import GAP
from takeback_shared.contracts.writable import git_folders_of


class BackdatedFiles:
    """Call `begin_step` before each step. After a command, update the index if `may_have_any`, and ask `new_times`."""

    def __init__(self, index: Index, ignored: IgnoredPaths) -> None:
        self._index = index
        self._ignored = ignored
        self._removed: dict[bytes, Entry] = {}
        self._rewritten: set[bytes] = set()
        self._step_began = 0

    def begin_step(self) -> None:
        """A source can be removed by one step and replaced by a later one, or rewritten and later dated back."""
        self._step_began = time.time_ns()
        for path, entry, _ in self._index.previous_listing():
            if self._has_other_bytes(path):
                self._rewritten.add(path)
            if self._index.entry(path) is not None:
                self._removed.pop(path, None)
            elif entry is not None and entry.kind == FILE:
                self._removed[path] = entry

    def may_have_any(self, touched: Collection[bytes], started: int) -> bool:
        """Reads no file, and needs no index."""
        try:
            files = self._files_among(touched)
        except OSError:
            return True
        write_times = _write_times(files, started)
        return any(
            status.st_mtime_ns < started or _was_moved_after_another_write(status, write_times)
            for status in files.values()
        )

    def new_times(self, started: int, has_excluded_paths: bool) -> dict[bytes, FileTime]:
        """`started` is when the command began. What it wrote to excluded paths is unknown, and may be a build."""
        with reading(b""):
            files = self._files_among(self._index.last_read)
        write_times = _write_times(files, started)
        times = {}
        for path, status in files.items():
            is_older_than_step = status.st_mtime_ns < started
            if self._has_other_bytes(path):
                if is_older_than_step:
                    times[path] = FileTime(status.st_mtime_ns, exact=False)
                elif _was_moved_after_another_write(status, write_times):
                    times[path] = FileTime(status.st_ctime_ns + GAP, exact=True)
            elif path in self._rewritten and status.st_mtime_ns < self._index.previous(path).modify_time:
                times[path] = FileTime(self._index.previous(path).modify_time, exact=True)
            elif is_older_than_step and self._was_put_back(path, status):
                may_follow_a_build = has_excluded_paths or _was_moved_after_another_write(status, write_times)
                if may_follow_a_build:
                    times[path] = FileTime(status.st_mtime_ns, exact=False)
        # An old time makes an output look stale, which is safe. A new one would make it look current.
        return {path: times[path] for path in self._ignored.not_ignored(times)}

    def _has_other_bytes(self, path: bytes) -> bool:
        before = self._index.previous(path).entry or self._removed.get(path)
        now = self._index.entry(path)
        return before is not None and now is not None and is_kind(now, FILE) and before.data != now.data

    def _was_put_back(self, path: bytes, status: os.stat_result) -> bool:
        """It is just as before, yet was stamped, as by `sed -i.bak … a.c; make; mv a.c.bak a.c`."""
        is_as_before = self._index.previous(path) == self._index.listed(path)
        return is_as_before and status.st_ctime_ns > self._step_began and status.st_nlink == 1

    def _files_among(self, paths: Collection[bytes]) -> dict[bytes, os.stat_result]:
        files = {}
        with Folder(self._index.top) as folder:
            for path in sorted(paths):
                status = None if any(git_folders_of(path)) else folder.stat(path)
                if status is not None and stat.S_ISREG(status.st_mode):
                    files[path] = status
        return files


def _write_times(files: Mapping[bytes, os.stat_result], started: int) -> list[int]:
    return sorted(status.st_mtime_ns for status in files.values() if status.st_mtime_ns >= started)


def _was_moved_after_another_write(status: os.stat_result, write_times: list[int]) -> bool:
    """Whether another file was written between this one's own write and its last stamp, which a rename leaves."""
    next_write = bisect.bisect_right(write_times, status.st_mtime_ns)
    return next_write < len(write_times) and write_times[next_write] <= status.st_ctime_ns
