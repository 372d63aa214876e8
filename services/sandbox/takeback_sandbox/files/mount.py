"""Where a sandbox's folder is, and what commands see of it."""

from __future__ import annotations

import enum
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.entries import Scope


class ReadOnlyMount(NamedTuple):
    path: Path
    seen_at: Path


@dataclass(frozen=True)
class ImageRoot:
    """An unpacked image, which commands see in place of the machine's system folders."""

    folder: Path
    variables: Mapping[str, str]
    files: tuple[ReadOnlyMount, ...]
    """They take the place of the image's own."""


class MountRole(enum.Enum):
    SANDBOX = enum.auto()
    EMPTY = enum.auto()
    """A private folder that started empty, such as the home."""
    COPY = enum.auto()
    """A private, copy-on-write view of a real folder."""


@dataclass(frozen=True)
class Mount:
    """A folder that commands can write to, and what comes with it."""

    folder: Path
    seen_at: Path
    """The resource's own path, so that virtual environments and other absolute paths work."""
    read_only: tuple[ReadOnlyMount, ...]
    scope: Scope
    filter_kit: Path | None = None
    """Where commands see the folder that makes git's filters work, if there is one."""
    needs_idmap: bool = False
    """Whether its files belong to another user than the one that commands run as."""
    may_be_replaced: bool = False
    """Whether someone may replace the folder between two steps, so that it cannot be mounted ahead of time."""
    role: MountRole = MountRole.SANDBOX
    variables: Mapping[str, str] = field(default_factory=dict)
    """Those of the user's that commands get."""
    shown_if_there: tuple[ReadOnlyMount, ...] = ()
    """Real files and folders, or copies of them, that are seen at their own paths."""
    sealed_folders: tuple[Path, ...] = ()
    """Read-only folders that hold only what is mounted in them."""
    links: Mapping[Path, str] = field(default_factory=dict)
    """Symlinks, with their targets."""
    image: ImageRoot | None = None
    """The one that commands run in when they start in this folder."""

    def path_inside(self, seen_at: bytes) -> bytes | None:
        """The sandbox's own path for one that a command sees, if that is below its top folder."""
        prefix = bytes(self.seen_at) + b"/"
        return seen_at.removeprefix(prefix) if seen_at.startswith(prefix) else None

    def has_inner_mounts(self) -> bool:
        return any(shown.seen_at.is_relative_to(self.seen_at) for shown in self.read_only)

    def has_place_for(self, seen_at: Path) -> bool:
        """Bubblewrap makes a missing mount point, which in a sandbox would be a change that no step made."""
        names = seen_at.relative_to(self.seen_at).parts if seen_at.is_relative_to(self.seen_at) else ()
        for depth in range(1, len(names) + 1):
            inside = Path(*names[:depth])
            path = self.folder / inside
            if not os.path.lexists(path):
                return self.scope.leaves_out(bytes(inside), stat.S_IFDIR)
            if depth < len(names) and (path.is_symlink() or not path.is_dir()):
                return False
        return True
