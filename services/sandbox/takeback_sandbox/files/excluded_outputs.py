"""What steps have written to excluded paths, which are in no checkpoint."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from takeback_sandbox.entries import join
from takeback_sandbox.errors import path_failed
from takeback_sandbox.files.bytecode import is_bytecode
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.index import Index
from takeback_shared.contracts.file_times import LONG_AGO


def written_since(
    folder: Folder, roots: Iterable[bytes], clock: int, *, enter_mounts: bool = True
) -> Iterator[tuple[bytes, os.stat_result]]:
    """The files at or below these paths that were written, or moved there, at `clock` or later."""
    waiting = [(root, clock) for root in sorted(roots, reverse=True)]
    device = os.fstat(folder.at(b"")[0]).st_dev
    while waiting:
        path, since = waiting.pop()
        status = folder.stat(path)
        if status is None:
            continue
        if stat.S_ISREG(status.st_mode) and status.st_ctime_ns >= since:
            yield path, status
        elif stat.S_ISDIR(status.st_mode) and (enter_mounts or status.st_dev == device) and _can_enter(folder, path):
            # Moving a folder stamps nothing inside it, and only its own change time.
            was_moved = status.st_mtime_ns < since <= status.st_ctime_ns
            waiting += [(join(path, name), 0 if was_moved else since) for name in folder.names(path)]


def outdate(index: Index, clock: int) -> None:
    """Has build tools make again the excluded files written since `clock`, whose sources may have been taken back."""
    if not index.excluded:
        return
    # Another name of a checkpointed file is that file, and must keep its time.
    _outdate(index.top, index.excluded, clock, spared=index.linked())


def outdate_folder(top: Path, clock: int) -> None:
    """The same, for a whole folder outside the sandboxes."""
    _outdate(bytes(top), os.listdir(bytes(top)), clock, spared=())


def outdate_overlay(top: Path, upper: Path, clock: int) -> None:
    """The same, for an overlay. Only its upper folder has to be searched."""
    with Folder(bytes(upper)) as folder:
        written = [path for path, _ in written_since(folder, os.listdir(bytes(upper)), clock)]
    _outdate(bytes(top), written, 0, spared=())


def _outdate(top: bytes, roots: Iterable[bytes], clock: int, spared: Iterable[bytes]) -> None:
    path = b""
    try:
        with Folder(top) as folder:
            spared_inodes = {status.st_ino for status in map(folder.stat, spared) if status is not None}
            for path, status in written_since(folder, roots, clock, enter_mounts=False):
                parent, name = folder.at(path)
                if is_bytecode(path):
                    os.unlink(name, dir_fd=parent)  # Python takes no notice of this file's own time.
                elif status.st_mtime_ns > LONG_AGO and status.st_ino not in spared_inodes:
                    os.utime(name, ns=(status.st_atime_ns, LONG_AGO), dir_fd=parent, follow_symlinks=False)
    except OSError as failure:
        raise path_failed("write", path, failure) from None


def _can_enter(folder: Folder, path: bytes) -> bool:
    """What is in any other folder, no step can read either."""
    parent, name = folder.at(path)
    return os.access(name, os.R_OK | os.X_OK, dir_fd=parent)
