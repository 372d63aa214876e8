"""Copies a folder's files into a new folder. Each function returns the copy's index, which tells what it really has."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from takeback_sandbox.entries import FOLDER, Entry, Owner, join
from takeback_sandbox.files.clock import wait_for_tick
from takeback_sandbox.files.copy_entries import Copied, clone_entries, copy_entries, link_entries
from takeback_sandbox.files.folder import SPECIAL
from takeback_sandbox.files.index import Index, readable
from takeback_sandbox.files.walk import is_special
from takeback_sandbox.files.workers import FileWorkers


def scan_and_copy(source: Index, target: Path, owner: Owner, workers: FileWorkers) -> Index:
    """Also fills `source`, which is empty, so that each file is read and hashed once for both."""
    copies: dict[bytes, Copied | None] = {}

    def read_by_copying(found: list[tuple[bytes, int]]) -> list[Entry | None]:
        _make_folders(source, target, owner)
        paths = [path for path, mode in found if not is_special(mode)]
        copied = workers.map(copy_entries, source.top, bytes(target), owner, over=paths)
        copies.update(zip(paths, copied, strict=True))
        return [_entry(copies[path]) if path in copies else SPECIAL for path, _ in found]

    source.scan_with(read_by_copying)
    source.timed_state()  # The copy takes it over, unless it differs.
    return _finish(source, target, copies.items(), workers)


def copy_tree(
    source: Index, target: Path, owner: Owner, workers: FileWorkers, previous_base: Index | None = None
) -> Index:
    """Files with the same bytes, mode and time in `previous_base`, a copy that never changes, become hard links."""
    _make_folders(source, target, owner)
    to_copy = []
    to_link = []
    for path in _files_and_symlinks(source):
        if previous_base is not None and previous_base.has_same(path, source):
            to_link.append(path)
        else:
            to_copy.append(path)
    if previous_base is not None:
        workers.map(link_entries, previous_base.top, bytes(target), over=to_link)
    copies = workers.stream(copy_entries, source.top, bytes(target), owner, over=to_copy)
    with readable():
        return _finish(source, target, zip(to_copy, copies, strict=True), workers)


def clone_base(base: Index, target: Path, owner: Owner, workers: FileWorkers) -> Index:
    """Makes a reflink of each file in a copy that never changes, and reads none."""
    _make_folders(base, target, owner)
    paths = _files_and_symlinks(base)
    clones = workers.stream(clone_entries, base.top, bytes(target), owner, over=paths)

    def copies() -> Iterable[tuple[bytes, Copied | None]]:
        for path, seen in zip(paths, clones, strict=True):
            entry = base.entry(path)
            yield path, None if entry is None or seen is None else (entry, seen)

    with readable():
        return _finish(base, target, copies(), workers)


def _files_and_symlinks(index: Index) -> list[bytes]:
    return [
        join(folder, name)
        for folder, records in sorted(index.folders.items())
        for name, record in records.items()
        if record[0] != FOLDER
    ]


def _make_folders(source: Index, target: Path, owner: Owner) -> None:
    """They get their own modes last, since those may forbid writing."""
    top = bytes(target)
    for folder in sorted(source.folders):
        os.mkdir(join(top, folder), 0o700)
        if owner:
            os.chown(join(top, folder), *owner)


def _finish(source: Index, target: Path, copies: Iterable[tuple[bytes, Copied | None]], workers: FileWorkers) -> Index:
    copy = Index(target, source.scope, workers)
    copy.start_from(source)
    for path, copied in copies:
        if copied is None:
            copy.put(path, None)
        else:
            fields, seen = copied
            copy.put(path, Entry._make(fields), seen)
    for folder in sorted(source.folders, reverse=True):
        if entry := source.entry(folder):
            os.chmod(join(copy.top, folder), entry.mode)
    target.chmod(stat.S_IMODE(os.stat(source.top).st_mode) | 0o700)
    copy.touched.clear()
    wait_for_tick(target.stat())
    return copy


def _entry(copied: Copied | None) -> Entry | None:
    return None if copied is None else Entry._make(copied[0])
