"""An overlayfs mount over an immutable base. All that differs from the base is in its upper folder."""

from __future__ import annotations

import errno
import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from takeback_sandbox.host import linux
from takeback_sandbox.host.trash import delete_tree
from takeback_shared.errors import UnavailableError
from takeback_shared.reasons import Reason
from takeback_shared.system.disk_space import is_full

# `redirect_dir` lets a base folder be renamed, and `index` keeps hard links together. `volatile` skips an fsync
# at each first write to a file: a workspace is a cache, and is rebuilt after the machine restarts.
_OPTIONS = "redirect_dir=on,index=on,metacopy=off,volatile"
_BUSY_SECONDS = 10


def mount(lower: Path, folder: Path, throwaway: bool = False) -> None:
    """As root, mounts `folder/files`, again if it was mounted before."""
    linux.unmount(folder / "files")
    prepare(lower, folder)
    # Each mount namespace made while it was mounted has a copy that keeps it busy, until the mount point is removed.
    with suppress(FileNotFoundError):
        (folder / "files").rmdir()
    (folder / "files").mkdir()
    _mount_when_free(lower, folder, "redirect_dir=on,volatile" if throwaway else _OPTIONS)
    if not throwaway and not (folder / "work/index").exists():
        linux.unmount(folder / "files")
        raise crippled(folder, "the file system does not support index=on")


def prepare(lower: Path, folder: Path) -> None:
    """Makes `folder/upper` and `folder/work` ready for a mount."""
    if not (folder / "upper").exists():
        top = lower.stat()
        for name in ("upper", "work"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        if os.geteuid() == 0:
            os.chown(folder / "upper", top.st_uid, top.st_gid)
        os.chmod(folder / "upper", stat.S_IMODE(top.st_mode))
    elif (folder / "work/work").exists():
        delete_tree(folder / "work/work")  # Holds the mark that stops a volatile overlay from being mounted twice.


def crippled(folder: Path, cause: str) -> OSError:
    """The failure of a mount that the kernel has made with less than was asked for."""
    if is_full(folder):  # The kernel then mounts it read-only, without a word.
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return OSError(errno.EOPNOTSUPP, cause)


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
