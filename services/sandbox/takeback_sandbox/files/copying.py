"""Copies what an index lists into a new folder."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from takeback_sandbox.entries import FOLDER, Owner, join
from takeback_sandbox.files.clock import wait_for_tick
from takeback_sandbox.files.copy_entries import copy_entries, link_entries
from takeback_sandbox.files.index import Index, readable
from takeback_sandbox.files.workers import FileWorkers


def copy_tree(
    source: Index, target: Path, owner: Owner, workers: FileWorkers, previous_base: Index | None = None
) -> Index:
    """Returns the copy's index, which tells what was really copied.

    Files with the same bytes, mode and time in `previous_base`, a copy that never changes, become hard links.
    """
    copy = Index(target, source.scope, workers)
    copy.start_from(source)
    to_copy: list[bytes] = []
    to_link: list[bytes] = []
    modes = [(b"", stat.S_IMODE(os.stat(source.top).st_mode) | 0o700)]
    for folder, records in sorted(source.folders.items()):
        os.mkdir(join(copy.top, folder), 0o700)
        if owner:
            os.chown(join(copy.top, folder), *owner)
        for name, (kind, mode, *_) in records.items():
            path = join(folder, name)
            if kind == FOLDER:
                modes.append((path, mode))
            elif previous_base is not None and previous_base.has_same(path, source):
                to_link.append(path)
            else:
                to_copy.append(path)
    if previous_base is not None:
        workers.map(link_entries, previous_base.top, copy.top, over=to_link)
    with readable():
        copies = workers.map(copy_entries, source.top, copy.top, owner, over=to_copy)
    for path, copied in zip(to_copy, copies, strict=True):
        if copied is None:
            copy.put(path, None)
        else:
            copy.put(path, *copied)
    for folder, mode in reversed(modes):
        os.chmod(join(copy.top, folder), mode)
    copy.touched.clear()
    wait_for_tick(target.stat())
    return copy
