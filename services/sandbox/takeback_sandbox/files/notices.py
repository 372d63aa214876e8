"""Finds what a step did to a sandbox's files that no checkpoint holds, or that Apply cannot write."""

from __future__ import annotations

import os
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from takeback.type.v1 import notice_pb2 as pb
from takeback_sandbox.files.attributes import (
    ACCESS_ACL,
    DEFAULT_ACL,
    Attributes,
    apart_from_mode,
    read_attributes,
    users_attributes,
)
from takeback_sandbox.files.clock import file_clock, next_tick
from takeback_sandbox.files.excluded_watch import ExcludedWatch
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.mount import Mount
from takeback_sandbox.files.walk import is_special
from takeback_shared.contracts.notices import notice
from takeback_shared.contracts.writable import git_folders_of

_MOST_LOOKED_AT = 1000

PathsByNotice = dict["pb.NoticeKind.ValueType", Collection[bytes]]


def as_notices(resource: str, found: PathsByNotice) -> list[pb.Notice]:
    return [notice(kind, resource, paths) for kind, paths in sorted(found.items()) if paths]


class NoticeFinder:
    """Call `begin` before a step, and `end` after it. Unless the step `is_ordinary`, update the index first."""

    def __init__(self, index: Index, mount: Mount) -> None:
        self._index = index
        inside = [seen_at for _, seen_at in mount.read_only if seen_at.is_relative_to(mount.seen_at)]
        # The user's own `.git` is out of scope too, and is one of these.
        self._excluded = ExcludedWatch(index.top, {bytes(path.relative_to(mount.seen_at)) for path in inside})
        self._clock = 0
        self._reported_attributes: dict[bytes, Attributes] = {}
        self._special_before: set[bytes] = set()

    def begin(self) -> None:
        self._excluded.begin(self._index.excluded)
        self._special_before = set(self._index.skipped)
        self._clock = next_tick() if self._excluded.must_search else file_clock()

    def drain(self) -> None:
        self._excluded.drain()

    def is_ordinary(self, touched: Collection[bytes], real: Path | None) -> bool:
        """Whether all the paths that a step touched are plain ones, by a look at each that reads no file."""
        if len(touched) > _MOST_LOOKED_AT:
            return False
        try:
            with Folder(self._index.top) as folder, Folder(real or self._index.top) as real_folder:
                return all(self._is_plain(path, folder.stat(path), real_folder.stat(path)) for path in touched)
        except OSError:
            return False

    def end(self, linked_before: set[bytes]) -> PathsByNotice:
        """`linked_before` are the files that had other names when the step began."""
        excluded = self._excluded.end(self._index.excluded, self._clock)
        return {
            pb.NOTICE_KIND_EXCLUDED_WRITTEN: excluded.written,
            pb.NOTICE_KIND_EXCLUDED_REMOVED: excluded.removed,
            pb.NOTICE_KIND_HARD_LINK_MADE: self._newly_linked(linked_before),
            pb.NOTICE_KIND_SPECIAL_FILE: self._index.skipped - self._special_before,
        }

    def with_other_real_names(self, real: Path) -> list[bytes]:
        """Apply replaces a file, and so parts it from its other names."""
        read = self._read_files()
        if not read:
            return []
        try:
            with Folder(real) as folder:
                linked = [path for path in sorted(read) if _has_other_names(folder.stat(path))]
                return [path for path, _ in self._stamped(linked) if folder.entry(path) != self._index.entry(path)]
        except OSError:
            return []  # The step needs no real folder. Apply does, and says what is wrong with it.

    def given_attributes(self, touched: Iterable[bytes]) -> list[bytes]:
        """A private copy starts with no attributes, so any on these paths are a step's. Each is reported once."""
        given = []
        with Folder(self._index.top) as folder:
            inherits_acls = DEFAULT_ACL in read_attributes(folder, b"")  # From the data folder.
            for path in sorted(touched):
                attributes = apart_from_mode(users_attributes(folder, self._index.top, path))
                if inherits_acls and attributes.keys() <= {ACCESS_ACL, DEFAULT_ACL}:
                    continue
                if attributes and attributes != self._reported_attributes.get(path):
                    self._reported_attributes[path] = attributes
                    given.append(path)
        return given

    def close(self) -> None:
        self._excluded.close()

    def _is_plain(self, path: bytes, status: os.stat_result | None, real_status: os.stat_result | None) -> bool:
        if status is None:
            return True
        if self._index.scope.leaves_out(path, status.st_mode) or _has_other_names(real_status):
            return False
        return not is_special(status.st_mode) and not _has_other_names(status)

    def _newly_linked(self, linked_before: set[bytes]) -> list[bytes]:
        """Making a link stamps the file, so the index has read each of its names."""
        names = defaultdict(list)
        for path, status in self._stamped(filter(self._index.is_linked, self._read_files())):
            names[status.st_ino].append(path)
        groups = [paths for paths in names.values() if len(paths) > 1 and not linked_before.issuperset(paths)]
        return [path for paths in groups for path in paths]

    def _read_files(self) -> list[bytes]:
        return [path for path in self._index.last_read if not any(git_folders_of(path))]

    def _stamped(self, paths: Iterable[bytes]) -> Iterator[tuple[bytes, os.stat_result]]:
        """Those that the step has written, or given another name."""
        with Folder(self._index.top) as folder:
            for path in paths:
                if (status := folder.stat(path)) and status.st_ctime_ns >= self._clock:
                    yield path, status


def _has_other_names(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISREG(status.st_mode) and status.st_nlink > 1
