"""Finds what a plain user's overlay would not show truly, or could not change, if it lay over a folder."""

from __future__ import annotations

import errno
import os
import stat
from pathlib import Path

from takeback_sandbox.files.workers import FileWorkers

# The overlay takes such an attribute for its own. A step could set one to hide a file from a rule's command.
_MARK = "user.overlay."
_MARK_IN_UPPER = "user.overlay.overlay."
_FEW_PATHS = 2000


def find_obstacle(folder: Path, upper: Path | None, workers: FileWorkers) -> str:
    """Empty if there is none. If `folder` is an overlay itself, only its `upper` folder can hold one."""
    arguments = (bytes(folder), _MARK) if upper is None else (bytes(upper), _MARK_IN_UPPER)
    found = search(*arguments, _FEW_PATHS)
    if found is None:
        (found,) = workers.call(_FEW_PATHS, search, [(*arguments, None)])
    return found or ""


def search(top: bytes, mark: str, most_paths: int | None) -> str | None:
    """None if there are more than `most_paths`. A worker can run it."""
    own = (os.geteuid(), os.getegid())
    waiting = [top]
    seen = 0
    try:
        while waiting:
            path = waiting.pop()
            seen += 1
            if most_paths is not None and seen + len(waiting) > most_paths:
                return None
            status = os.lstat(path)
            if (status.st_uid, status.st_gid) != own:
                return f"{os.fsdecode(path)!r} has another owner or group"
            if any(key.startswith(mark) for key in _attributes(path)):
                return f"{os.fsdecode(path)!r} has an attribute of overlayfs"
            if stat.S_ISDIR(status.st_mode):
                waiting += [path + b"/" + name for name in os.listdir(path)]
    except OSError as failure:
        return f"{os.fsdecode(path)!r} cannot be read ({failure.strerror})"
    return ""


def _attributes(path: bytes) -> list[str]:
    try:
        return os.listxattr(path, follow_symlinks=False)
    except OSError as failure:
        if failure.errno != errno.EOPNOTSUPP:
            raise
    return []
