"""Tells a sandbox's build outputs from its sources, by what its `.gitignore` files name."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress

from takeback.sandbox.v1.transfer_pb2 import IgnoreRules
from takeback_sandbox.entries import FILE, is_kind, join
from takeback_sandbox.errors import reading
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.index import Index
from takeback_shared.globs import GlobError, Globs, check_globs
from takeback_shared.paths import ancestors_and_top

_MAX_FILE_BYTES = 1 << 20


class _IgnoreFile:
    def __init__(self, text: bytes) -> None:
        lines = []
        for line in os.fsdecode(text).splitlines():
            with suppress(GlobError):  # A comment, or a line that would be slow to match or never match.
                check_globs(["*", line])
                lines.append(line)
        self._alone = Globs(lines)
        self._after_everything = Globs(["*", *lines])

    def ignores(self, path: bytes) -> bool | None:
        """None if no line names the path."""
        if self._alone.match(path):
            return True
        return None if self._after_everything.match(path) else False


class IgnoredPaths:
    def __init__(self, index: Index, rules: IgnoreRules | None) -> None:
        self._index = index
        self._rules = rules or IgnoreRules()

    def not_ignored(self, paths: Collection[bytes]) -> list[bytes]:
        if not paths:
            return []
        tracked = set(self._rules.tracked_paths)
        excludes = _IgnoreFile(self._rules.excludes)
        files = self._ignore_files({folder for path in paths for folder in ancestors_and_top(path)})
        return [path for path in paths if path in tracked or not _is_ignored(path, files, excludes)]

    def _ignore_files(self, folders: Collection[bytes]) -> dict[bytes, _IgnoreFile]:
        files = {}
        with Folder(self._index.top) as top:
            for folder in sorted(folders):
                path = join(folder, b".gitignore")
                if is_kind(self._index.entry(path), FILE):
                    with reading(path), top.open(path) as file:
                        files[folder] = _IgnoreFile(file.read(_MAX_FILE_BYTES))
        return files


def _is_ignored(path: bytes, files: dict[bytes, _IgnoreFile], excludes: _IgnoreFile) -> bool:
    """The nearest file that names the path decides."""
    for folder in ancestors_and_top(path):
        if folder in files:
            is_ignored = files[folder].ignores(path.removeprefix(folder).removeprefix(b"/"))
            if is_ignored is not None:
                return is_ignored
    return bool(excludes.ignores(path))
