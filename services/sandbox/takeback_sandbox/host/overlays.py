"""Mounts overlays for commands to see, as root or as a plain user."""

from __future__ import annotations

import errno
import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

from takeback_sandbox.host import linux, overlayfs
from takeback_sandbox.host.overlay_holder import OverlayHolder, path_of_descriptor
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason


class Overlays(Protocol):
    def mount(self, lower: Path, folder: Path, throwaway: bool = False) -> None:
        """Shows `lower` at `folder/files`, again if it was mounted before. What is written goes to `folder/upper`.

        The service, its workers and bubblewrap can all use that path, but it must not be resolved. A `throwaway`
        overlay asks less of `lower`, which may then be an overlay itself. Raises OSError if the kernel refuses.
        """

    def unmount(self, folder: Path) -> None:
        """Does nothing if it is not mounted."""

    def upper_of(self, files: Path) -> Path | None:
        """The upper folder of a plain user's overlay at this path. None for any other path."""

    def entry_command(self, sources: Iterable[Path]) -> list[str]:
        """What must come before a bubblewrap command that binds these paths. Empty unless one is a user's overlay."""

    def close(self) -> None: ...


def overlays_for_this_user(links: Path) -> Overlays:
    return RootOverlays() if os.geteuid() == 0 else UserOverlays(links)


class RootOverlays:
    """They are in the service's own mount namespace."""

    def mount(self, lower: Path, folder: Path, throwaway: bool = False) -> None:
        overlayfs.mount(lower, folder, throwaway)

    def unmount(self, folder: Path) -> None:
        linux.unmount(folder / "files")

    def upper_of(self, files: Path) -> Path | None:
        return None

    def entry_command(self, sources: Iterable[Path]) -> list[str]:
        return []

    def close(self) -> None:
        """Each is unmounted by its owner."""


class _Mounted(NamedTuple):
    link: Path
    top: int
    """A descriptor."""
    device: int


class UserOverlays:
    """They are in the holder's namespace, so `folder/files` is a symlink to a name in `links`.

    In that namespace, the name leads to the mount point. Outside, it leads to the service's descriptor of the mount.
    """

    def __init__(self, links: Path) -> None:
        links.mkdir(exist_ok=True)
        self._links = links
        self._holder = OverlayHolder(links)
        self._mounted: dict[Path, _Mounted] = {}

    def mount(self, lower: Path, folder: Path, throwaway: bool = False) -> None:
        self.unmount(folder)
        for path in (lower, next(filter(Path.exists, folder.parents))):
            if not self._can_reach(path):
                raise OSError(errno.ESTALE, f"{path} is on a file system that was mounted after Takeback started")
        overlayfs.prepare(lower, folder)
        link = self._links / secrets.token_hex(8)
        top = self._holder.mount(lower, folder / "upper", folder / "work", link)
        self._mounted[folder] = _Mounted(link, top, os.fstat(top).st_dev)
        try:
            if os.fstatvfs(top).f_flag & os.ST_RDONLY:
                raise overlayfs.crippled(folder, "the file system cannot hold an overlay's changes")
            link.symlink_to(path_of_descriptor(top))
            (folder / "files").unlink(missing_ok=True)
            (folder / "files").symlink_to(link)
        except OSError:
            self.unmount(folder)
            raise

    def unmount(self, folder: Path) -> None:
        if mounted := self._mounted.pop(folder, None):
            mounted.link.unlink(missing_ok=True)  # First, since the descriptor's number will be used again.
            os.close(mounted.top)
            self._holder.unmount(mounted.link)

    def upper_of(self, files: Path) -> Path | None:
        return files.with_name("upper") if files.name == "files" and files.parent in self._mounted else None

    def entry_command(self, sources: Iterable[Path]) -> list[str]:
        paths = set(sources)
        others = [path for path in paths if not self._is_overlay(path)]
        if len(others) == len(paths):
            return []
        for path in others:
            if not self._holder.sees(path):
                raise FailedPreconditionError(
                    Reason.RESOURCE_UNREACHABLE,
                    f"Commands cannot be shown {str(path)!r}: its file system was mounted after Takeback started. "
                    "Restart Takeback.",
                )
        return self._holder.entry_command()

    def close(self) -> None:
        for folder in list(self._mounted):
            self.unmount(folder)
        self._holder.close()

    def _can_reach(self, path: Path) -> bool:
        return self._is_overlay(path) or self._holder.sees(path)

    def _is_overlay(self, path: Path) -> bool:
        folder = path if path.is_dir() else path.parent  # A file may show its own layer's device.
        return folder.stat().st_dev in {mounted.device for mounted in list(self._mounted.values())}
