"""Lays out an image's files around the mounts that commands also see.

An image is read-only and shared, so no mount point can be made in it. A folder that lacks one is made anew, and gets
the image's entries one by one. No path that is mounted, or mounted on, ever leads through one of the image's symlinks:
bubblewrap would follow it on the machine.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from takeback_sandbox.files.mount import ReadOnlyMount

FILES_OF_THE_MACHINE = (Path("/etc/resolv.conf"), Path("/etc/hosts"))
"""They say how names are looked up here, which no image knows."""
_MOST_LINKS = 40


class ImageView:
    def __init__(self, root: Path, mount_points: Mapping[Path, bool]) -> None:
        """Each mount point comes with whether it is a folder."""
        self.shown: list[ReadOnlyMount] = []
        self.links: dict[Path, str] = {}
        self._root = root
        self._mount_points = {
            path: is_folder for path, is_folder in mount_points.items() if mount_points.keys().isdisjoint(path.parents)
        }
        self._add_entries(root, Path("/"))

    def _add_entries(self, folder: Path, seen_at: Path) -> None:
        for name in sorted(os.listdir(folder)):
            if seen_at / name not in self._mount_points:
                self._add(folder / name, seen_at / name)

    def _add(self, entry: Path, seen_at: Path) -> None:
        in_image = "/" / entry.relative_to(self._root)
        if not self._has_mount_points(entry, seen_at):
            folder = path_in_image(self._root, in_image)
            if folder is not None and folder.is_dir():
                self._add_entries(folder, seen_at)
        elif entry.is_symlink():
            target = os.readlink(entry)
            self.links[seen_at] = target if in_image == seen_at else os.path.join(in_image.parent, target)
        else:
            self.shown.append(ReadOnlyMount(entry, seen_at))

    def _has_mount_points(self, entry: Path, seen_at: Path) -> bool:
        """Whether it has all that are needed below it."""
        for path, is_folder in self._mount_points.items():
            if path.is_relative_to(seen_at):
                place = entry / path.relative_to(seen_at)
                is_real = path_in_image(self._root, "/" / place.relative_to(self._root)) == place
                if not is_real or place.is_dir() != is_folder:
                    return False
        return True


def path_in_image(root: Path, path: Path) -> Path | None:
    """Where an absolute path leads if `root` is the root, with no symlink left. None if nothing is there."""
    reached = root
    waiting = list(reversed(path.parts))
    followed = 0
    while waiting:
        name = waiting.pop()
        if name.startswith("/"):
            reached = root
        elif name == "..":
            reached = root if reached == root else reached.parent
        elif os.path.islink(reached / name):
            followed += 1
            if followed > _MOST_LINKS:
                return None
            waiting += reversed((reached / name).readlink().parts)
        elif os.path.exists(reached / name):
            reached /= name
        else:
            return None
    return reached
