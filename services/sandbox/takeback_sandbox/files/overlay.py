"""An overlayfs mount over an immutable base. All that differs from the base is in its upper folder."""

from __future__ import annotations

import errno
import functools
import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from takeback_sandbox import linux
from takeback_sandbox.files.index import Index, readable
from takeback_sandbox.files.walk import check_length, reading
from takeback_sandbox.model import join, parent_of
from takeback_sandbox.trash import delete_tree
from takeback_shared.disk_space import is_full
from takeback_shared.errors import UnavailableError
from takeback_shared.reasons import Reason

# `redirect_dir` lets a base folder be renamed, and `index` keeps hard links together. `volatile` skips an fsync
# at each first write to a file: a workspace is a cache, and is rebuilt after the machine restarts.
_OPTIONS = "redirect_dir=on,index=on,metacopy=off,volatile"
_BUSY_SECONDS = 10
_REPLACES_BASE = {"trusted.overlay.opaque", "trusted.overlay.redirect"}


def mount(lower: Path, folder: Path, throwaway: bool = False) -> None:
    """Mounts `folder/files`, again if it was mounted before."""
    linux.unmount(folder / "files")
    if not (folder / "upper").exists():
        top = lower.stat()
        for name in ("upper", "work"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        os.chown(folder / "upper", top.st_uid, top.st_gid)
        os.chmod(folder / "upper", stat.S_IMODE(top.st_mode))
    elif (folder / "work/work").exists():
        delete_tree(folder / "work/work")  # Holds the mark that stops a volatile overlay from being mounted twice.
    # Each mount namespace made while it was mounted has a copy that keeps it busy, until the mount point is removed.
    with suppress(FileNotFoundError):
        (folder / "files").rmdir()
    (folder / "files").mkdir()
    _mount_when_free(lower, folder, "redirect_dir=on,volatile" if throwaway else _OPTIONS)
    if not throwaway and not (folder / "work/index").exists():
        linux.unmount(folder / "files")
        if is_full(folder):  # The kernel then mounts it read-only, without a word.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        raise OSError(errno.EOPNOTSUPP, "the file system does not support index=on")


def _mount_when_free(lower: Path, folder: Path, options: str) -> None:
    """The commands of a service that was killed take a moment to end."""
    give_up = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            return linux.mount_overlay(lower, folder, options)
        except OSError as failure:
            if failure.errno != errno.EBUSY:
                raise
        if time.monotonic() > give_up:
            raise UnavailableError(
                Reason.WORKSPACE_BUSY,
                f"A program still has files open in {folder / 'files'}, which must be mounted again. End it.",
            )
        time.sleep(0.02)


def obstacle(scratch: Path) -> str:
    """Why overlays cannot be mounted in the data folder. Empty if they can."""
    (scratch / "lower").mkdir(parents=True)
    try:
        mount(scratch / "lower", scratch)
        linux.unmount(scratch / "files")
    except OSError as failure:
        if failure.errno in (errno.ENOSPC, errno.EDQUOT):
            raise  # It passes, and the answer is kept for good.
        return (
            "this user has no right to mount"
            if failure.errno == errno.EPERM
            else f"mounting failed ({failure.strerror})"
        )
    return ""


def scan(index: Index, upper: Path) -> None:
    """Brings an index that started from the base's up to date, by looking only where the upper folder points."""
    paths, waiting = set(), [b""]
    replaced: set[bytes] = set()
    while waiting:
        folder = waiting.pop()
        with readable(), reading(folder), os.scandir(join(bytes(upper), folder)) as children:
            for child in children:
                paths.add(path := join(folder, child.name))
                if child.is_dir(follow_symlinks=False) and not index.scope.leaves_out(path, stat.S_IFDIR):
                    check_length(path)
                    if _REPLACES_BASE.intersection(os.listxattr(child.path)):
                        replaced.add(path)
                    else:
                        waiting.append(path)

    @functools.cache
    def is_scanned(folder: bytes) -> bool:
        return folder in replaced or bool(folder and is_scanned(parent_of(folder)))

    # What once differed from the base may have left the upper folder without trace.
    paths.update(path for path in index.touched if not is_scanned(parent_of(path)))
    index.has_unwatched = False
    index.update(paths)
    index.scan(list(replaced))
