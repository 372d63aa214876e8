"""The folders that a workspace's commands can write to beside its sandboxes. No checkpoint holds them."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Collection
from functools import partial
from pathlib import Path

from blake3 import blake3

from takeback_sandbox.entries import Scope
from takeback_sandbox.files import excluded_outputs
from takeback_sandbox.files.mount import Mount, MountRole
from takeback_sandbox.host import linux, overlayfs
from takeback_sandbox.host.capabilities import HostCapabilities


class PrivateFolders:
    """What was written to them is found again when the workspace is reopened."""

    def __init__(self, top: Path, capabilities: HostCapabilities) -> None:
        self.mounts: list[Mount] = []
        self._top = top
        self._capabilities = capabilities

    def add_empty(self, seen_at: Path) -> None:
        folder = self._folder_for(seen_at, MountRole.EMPTY) / "files"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._hand_over(folder)
        self.mounts.append(Mount(folder, seen_at, (), Scope(()), role=MountRole.EMPTY))

    def add_copy(self, real: Path, hidden: Collection[Path]) -> None:
        """Shows a real folder copy-on-write. Raises OSError if the kernel refuses."""
        folder = self._folder_for(real, MountRole.COPY)
        overlayfs.prepare(real, folder)
        self._hand_over(folder / "upper")
        for path in hidden:
            self._hide(real, folder / "upper", path)
        mount = partial(self._capabilities.overlays.mount, real, folder, throwaway=True)
        user = self._capabilities.step_user
        if user is None:
            mount()
        else:
            self._capabilities.overlays.unmount(folder)
            linux.mount_over_idmapped(real, user, mount, folder / "files")
        self.mounts.append(Mount(folder / "files", real, (), Scope(()), role=MountRole.COPY))

    def outdate(self, clock: int) -> None:
        """After a restore: what steps have built here since `clock` may be of sources that are gone."""
        for mount in self.mounts:
            if mount.role is MountRole.COPY:
                excluded_outputs.outdate_overlay(mount.folder, mount.folder.parent / "upper", clock)
            else:
                excluded_outputs.outdate_folder(mount.folder, clock)

    def close(self) -> None:
        while self.mounts:
            self._capabilities.overlays.unmount(self.mounts.pop().folder.parent)

    def _folder_for(self, seen_at: Path, role: MountRole) -> Path:
        return self._top / f"{role.name.lower()}-{blake3(bytes(seen_at)).hexdigest(8)}"

    def _hide(self, real: Path, upper: Path, path: Path) -> None:
        """A whiteout makes the name absent, where a cover would make tools fail on a file that they cannot read."""
        for inside in reversed(path.parents[:-1]):
            if not os.path.lexists(upper / inside):
                if (real / inside).is_symlink():
                    return  # What it leads to is shown, or not, in its own right.
                (upper / inside).mkdir()
                self._hand_over(upper / inside)
            elif not stat.S_ISDIR((upper / inside).lstat().st_mode):
                return  # A command has removed or replaced the folder.
        try:
            os.mknod(upper / path, stat.S_IFCHR, os.makedev(0, 0))
        except OSError as failure:
            if failure.errno != errno.EEXIST:
                raise

    def _hand_over(self, path: Path) -> None:
        if self._capabilities.step_user is not None:
            os.chown(path, *self._capabilities.step_user)
