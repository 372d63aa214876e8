"""Copies what an index lists into a new folder."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from takeback_sandbox.files import walk
from takeback_sandbox.files.index import RECORDED, Index, readable
from takeback_sandbox.files.workers import Workers
from takeback_sandbox.model import FOLDER, join


def copy_tree(source: Index, target: Path, owner: walk.Owner, workers: Workers, twin: Index | None = None) -> Index:
    """Returns the copy's index, which tells what was really copied.

    Files that have the same bytes, mode and time in `twin`, an earlier copy that never changes, become hard links.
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
        earlier = twin.folders.get(folder, {}) if twin else {}
        for name, record in records.items():
            if record[0] == FOLDER:
                modes.append((join(folder, name), record[1]))
            elif earlier.get(name, ())[:RECORDED] == record[:RECORDED]:
                to_link.append(join(folder, name))
            else:
                to_copy.append(join(folder, name))
    if twin is not None:
        workers.map(walk.link_entries, twin.top, copy.top, over=to_link)
    with readable():
        copies = workers.map(walk.copy_entries, source.top, copy.top, owner, over=to_copy)
    for path, copied in zip(to_copy, copies, strict=True):
        if copied is None:
            copy.put(path, None)
        else:
            copy.put(path, *copied)
    for folder, mode in reversed(modes):
        os.chmod(join(copy.top, folder), mode)
    copy.touched.clear()
    walk.wait_for_tick(target.stat())
    return copy
