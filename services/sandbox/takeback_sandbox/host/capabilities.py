"""Which mounts this machine allows, found out by trying."""

from __future__ import annotations

import errno
import functools
import secrets
from pathlib import Path

from takeback_sandbox.entries import Owner
from takeback_sandbox.host import linux, overlayfs
from takeback_sandbox.host.overlays import Overlays
from takeback_sandbox.host.trash import Trash


class HostCapabilities:
    def __init__(self, scratch: Path, trash: Trash, step_user: Owner, overlays: Overlays) -> None:
        self.overlays = overlays
        self.step_user = step_user
        """Who commands run as, if not as this process's user."""
        self._scratch = scratch
        self._trash = trash

    @functools.cached_property
    def overlay_unavailable_reason(self) -> str:
        """Why overlays cannot be mounted in the data folder. Empty if they can."""
        folder = self._scratch / secrets.token_hex(8)
        try:
            (folder / "lower").mkdir(parents=True)
            return _try_overlay(folder)
        finally:
            self._trash.take(folder)

    def idmap_unavailable_reason(self, folder: Path) -> str:
        """Why commands, which run as another user, could not write to this real folder. Empty if they can."""
        user = self.step_user
        if user is None:
            return ""
        try:
            linux.with_private_mounts(lambda: linux.idmap_mount(folder, *user))
        except OSError as failure:
            return f"commands run as another user, and an id-mapped mount of the folder failed ({failure.strerror})"
        return ""


def _try_overlay(folder: Path) -> str:
    try:
        overlayfs.mount(folder / "lower", folder)
        linux.unmount(folder / "files")
    except OSError as failure:
        if failure.errno in (errno.ENOSPC, errno.EDQUOT):
            raise  # A full disk is temporary, and an answer would be cached for good.
        if failure.errno == errno.EPERM:
            return "this user has no right to mount"
        return f"mounting failed ({failure.strerror})"
    return ""
