"""Which mounts and copies this machine allows, found out by trying."""

from __future__ import annotations

import errno
import functools
import os
import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path

from takeback_sandbox.entries import Owner
from takeback_sandbox.host import linux
from takeback_sandbox.host.overlays import Overlays
from takeback_sandbox.host.reflinks import clone
from takeback_sandbox.host.trash import Trash

TryCommand = Callable[[Path, bytes], str]
"""Runs a shell script in a folder as a step would. Returns why it could not be started, if so."""


class HostCapabilities:
    def __init__(
        self, scratch: Path, trash: Trash, step_user: Owner, overlays: Overlays, try_command: TryCommand
    ) -> None:
        self.overlays = overlays
        self.step_user = step_user
        """Who commands run as, if not as this process's user."""
        self._scratch = scratch
        self._trash = trash
        self._try_command = try_command

    @functools.cached_property
    def overlay_unavailable_reason(self) -> str:
        """Why overlays cannot be mounted in the data folder. Empty if they can."""
        folder = self._scratch / secrets.token_hex(8)
        try:
            (folder / "lower/old").mkdir(parents=True)
            (folder / "lower/old/file").touch()
            self.overlays.mount(folder / "lower", folder)
            return "" if os.geteuid() == 0 else self._try_rename(folder / "files")
        except OSError as failure:
            if failure.errno in (errno.ENOSPC, errno.EDQUOT):
                raise  # A full disk is temporary, and an answer would be cached for good.
            if failure.errno in (errno.EPERM, errno.EACCES):
                return "this user has no right to mount"
            return f"mounting failed ({failure.strerror})"
        finally:
            self.overlays.unmount(folder)
            self._trash.take(folder)

    @functools.cached_property
    def has_reflinks(self) -> bool:
        """Whether copies within the data folder can share their blocks."""
        self._scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryFile(dir=self._scratch) as original, tempfile.TemporaryFile(dir=self._scratch) as copy:
            os.write(original.fileno(), b"An empty file would prove nothing.")
            return clone(original.fileno(), copy.fileno())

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

    def _try_rename(self, files: Path) -> str:
        """Where the kernel refuses, `mv` copies, and the file is then another."""
        with (files / "old/file").open("a") as file:
            if cause := self._try_command(files, b"mv old new"):
                return f"no command can run on one ({cause})"
            moved = files / "new/file"
            if not moved.exists() or not os.path.samestat(moved.stat(), os.fstat(file.fileno())):
                return "commands could not rename the folders of one"
        return ""
