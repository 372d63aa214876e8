"""The folders that a workspace's commands can write to beside its sandboxes. No checkpoint holds them."""

from __future__ import annotations

import errno
import os
import shutil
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
from takeback_sandbox.process.mount_places import make_folder


class PrivateFolders:
    """What was written to them is found again when the workspace is reopened."""

    def __init__(self, top: Path, capabilities: HostCapabilities) -> None:
        self.mounts: list[Mount] = []
        self._top = top
        self._overlays: list[Path] = []
        self._capabilities = capabilities

    def add_empty(self, seen_at: Path) -> None:
        folder = self._folder_for(seen_at, MountRole.EMPTY) / "files"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._hand_over(folder)
        self.mounts.append(Mount(folder, seen_at, (), Scope(()), role=MountRole.EMPTY))

    def add_copy(self, real: Path, hidden: Collection[Path]) -> None:
        """Shows a real folder copy-on-write. Raises OSError if the kernel refuses."""
        self.mounts.append(Mount(self.overlay_of(real, hidden), real, (), Scope(()), role=MountRole.COPY))

    def overlay_of(self, real: Path, hidden: Collection[Path]) -> Path:
        """Mounts one in which the folder's files belong to the user that commands run as, and returns where."""
        folder = self._folder_for(real, MountRole.COPY)
        if folder in self._overlays:
            return folder / "files"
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
        self._overlays.append(folder)
        return folder / "files"

    def readable_file(self, real: Path) -> Path:
        """The file, or a copy if it is closed to the user that commands run as."""
        if not self.is_closed_to_commands(real):
            return real
        copy = self._folder_for(real, MountRole.COPY).with_suffix(".file")
        copy.unlink(missing_ok=True)
        shutil.copy(real, copy)
        self._hand_over(copy)
        return copy

    def is_closed_to_commands(self, real: Path) -> bool:
        return (
            self._capabilities.step_user is not None and os.path.exists(real) and not real.stat().st_mode & stat.S_IROTH
        )

    def outdate(self, clock: int) -> None:
        """After a restore: what steps have built here since `clock` may be of sources that are gone."""
        for mount in self.mounts:
            make_folder(mount.folder, Path())  # A command may have closed it to its owner.
            if mount.role is MountRole.COPY:
                excluded_outputs.outdate_overlay(mount.folder, mount.folder.parent / "upper", clock)
            else:
                excluded_outputs.outdate_folder(mount.folder, clock)

    def close(self) -> None:
        while self._overlays:
            self._capabilities.overlays.unmount(self._overlays.pop())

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
