"""The stored record of a folder that is worked on in place. It outlasts the workspace's folder, which is a cache."""

from __future__ import annotations

import os
from pathlib import Path

from pydantic import Field

from takeback_sandbox.entries import Entry
from takeback_sandbox.files.syncing import sync_paths
from takeback_shared.db.stored import Stored, added


class PathRecord(Stored):
    """What a path had while it held `entry`."""

    path: bytes
    entry: Entry
    owner: tuple[int, int]
    attributes: dict[bytes, bytes]
    shared_inode: int
    """For a file that had other names. Otherwise 0."""


class FolderRecord(Stored):
    state: str
    """The folder's when the plan opened, as its index names it."""
    originals: list[PathRecord] = Field(default_factory=list)
    """The paths that then had attributes, other names, or not what their folder would give a new one."""
    top_attributes: dict[bytes, bytes] = added({})
    later_versions: list[PathRecord] = added([])
    """Such paths as they have been seen since, oldest first."""
    later_links: list[PathRecord] = added([])
    """The files that someone other than a step has given another name since."""
    linked_by_steps: dict[bytes, int] = added({})
    """The files that a step has given another name, each with how many names it then had."""
    special_files_made: set[bytes] = added(set())
    special_files_removed: set[bytes] = added(set())

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f"{file.name}.new")
        draft.write_bytes(self.encode())
        sync_paths(file.parent, [os.fsencode(draft.name)])
        draft.replace(file)
        sync_paths(file.parent, [b"", b".."])
