"""The folders in which the service keeps its own data."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path

from takeback_sandbox.host import linux, temporary
from takeback_sandbox.host.trash import Trash
from takeback_shared.system.disk_usage import bytes_by_part

# Raise it with any change to what `workspaces` or `cache` holds. Both are then discarded, and rebuilt when needed.
_LAYOUT = 3


class DataFolders:
    def __init__(self, top: Path, other_private_folders: Iterable[Path]) -> None:
        top.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.top = top.resolve()
        self.top.chmod(0o700)
        self.private = [self.top, *(folder.resolve() for folder in other_private_folders)]
        """What commands must never see, and resources must not overlap."""
        self.workspaces = self.top / "workspaces"
        self.workspace_records = self.top / "originals"
        """What a workspace keeps until it is closed, even if its own folder is discarded."""
        self.cache = self.top / "cache"
        self.images = self.top / "images"
        self.database_bases = self.top / "databases"
        self.scratch = self.top / "scratch"
        self.overlay_links = self.top / "overlays"
        self.commit_proofs = self.top / "tickets"
        self.trash = self.top / "trash"

    def measure(self) -> dict[str, int]:
        """The bytes on disk, by what they are for."""
        parts = {
            "bases": ["cache/*/bases"],
            "clones": ["cache/*/checkout"],
            "git_objects": ["cache/*/objects", "cache/*/lfs"],
            "images": [self.images.name],
            "rehearsals": [self.database_bases.name],
            "workspaces": [self.workspaces.name, self.workspace_records.name, self.scratch.name],
            "trash": [self.trash.name],
        }
        return bytes_by_part(self.top, parts)

    def discard_stale_data(self, trash: Trash) -> None:
        """For a service that is starting."""
        overlays = [*self.workspaces.glob("*/sandboxes/*/files"), *self.workspaces.glob("*/environment/*/files")]
        for mounted in [*overlays, *self.scratch.glob("*/files")]:
            linux.unmount(mounted)  # Left by a crash.
        trash.take(self.scratch)
        trash.take(self.overlay_links)
        temporary.delete_abandoned()
        # Workspaces and bases are never synced to disk, so after the machine restarts they may be torn. They also
        # hold absolute links into the data folder, and indexes that only the same Python can read.
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        stamp = ascii([_LAYOUT, boot_id, str(self.top), sys.implementation.cache_tag]).encode()
        stamp_file = self.top / "boot-id"
        if not stamp_file.exists() or stamp_file.read_bytes() != stamp:
            trash.take(self.workspaces)
            trash.take(self.cache)
            stamp_file.write_bytes(stamp)
