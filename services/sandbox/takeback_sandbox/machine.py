"""What every workspace on this replica shares: its data folder, its helpers, and what the kernel allows."""

from __future__ import annotations

import functools
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from takeback_sandbox import linux, temporary
from takeback_sandbox.commands.confinement import Confinement
from takeback_sandbox.commands.orphans import end_orphaned_cells
from takeback_sandbox.files import overlay
from takeback_sandbox.files.cache import Cache
from takeback_sandbox.files.locking import SqliteGuard
from takeback_sandbox.files.workers import Workers
from takeback_sandbox.settings import Settings
from takeback_sandbox.trash import Trash

# Raise it with any change to what `workspaces` or `cache` holds. Both are then discarded, and rebuilt when needed.
_LAYOUT = 3


class Machine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        data = settings.data_dir.resolve()
        data.chmod(0o700)
        self.private = [data, *(path.resolve() for path in settings.private_dirs)]
        self.workspaces = data / "workspaces"
        self.scratch = data / "scratch"
        self.tickets = data / "tickets"
        self.originals = data / "originals"
        self.trash = Trash(data / "trash")
        self._clear_what_is_stale(data)
        self.workers = Workers()
        self.cache = Cache(data / "cache", self.workers, self.trash)
        self.sqlite_guard = SqliteGuard()
        self.confinement = Confinement(settings)

    @functools.cached_property
    def overlay_obstacle(self) -> str:
        """Why overlays cannot be mounted here. Empty if they can."""
        folder = self.scratch / secrets.token_hex(8)
        try:
            return overlay.obstacle(folder)
        finally:
            self.trash.take(folder)

    def lending_obstacle(self, folder: Path) -> str:
        """Why commands, which run as another user, could not write to this real folder. Empty if they can."""
        user = self.confinement.user

        def attempt() -> str:
            try:
                linux.enter_private_mounts()
                linux.lend_folder(folder, *(user or (0, 0)))
            except OSError as failure:
                return f"commands run as another user, and an id-mapped mount of the folder failed ({failure.strerror})"
            return ""

        with ThreadPoolExecutor(1, "private-mounts") as thread:
            return thread.submit(attempt).result() if user else ""

    def close(self) -> None:
        self.confinement.close()
        self.workers.close()
        self.trash.close()

    def _clear_what_is_stale(self, data: Path) -> None:
        end_orphaned_cells(data)
        for mounted in [*self.workspaces.glob("*/sandboxes/*/files"), *self.scratch.glob("*/files")]:
            linux.unmount(mounted)  # Left by a crash.
        self.trash.take(self.scratch)
        temporary.delete_abandoned()
        # Workspaces and bases are never synced to disk, so after the machine restarts they may be torn. They also
        # hold absolute links into the data folder, and indexes that only the same Python can read.
        boot, marker = Path("/proc/sys/kernel/random/boot_id").read_text().strip(), data / "boot-id"
        stamp = ascii([_LAYOUT, boot, str(data), sys.implementation.cache_tag]).encode()
        if not marker.exists() or marker.read_bytes() != stamp:
            self.trash.take(self.workspaces)
            self.trash.take(data / "cache")
            marker.write_bytes(stamp)
