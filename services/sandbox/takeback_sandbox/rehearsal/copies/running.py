"""A private server at one state of a plan. Its data folder is made for it from a base and a log, and ends with it."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.host.trash import Trash
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.rehearsal.copies.base import Base
from takeback_sandbox.rehearsal.copies.log import write_segments
from takeback_sandbox.rehearsal.copies.programs import ProgramsMissingError, find_programs
from takeback_sandbox.rehearsal.copies.server import Server, Watch, rehearsal_failed
from takeback_sandbox.settings import Settings

_SETTINGS = {
    "wal_level": "logical",
    "wal_keep_size": "64MB",
    # A checkpoint of the server's own serves no purpose here.
    "checkpoint_timeout": "1d",
    "max_wal_size": "4GB",
    "max_locks_per_transaction": "512",
    "max_prepared_transactions": "0",
    "logical_decoding_work_mem": "256MB",
}


@dataclass(frozen=True)
class CopyMachinery:
    settings: Settings
    confinement: Confinement
    capabilities: HostCapabilities
    scratch: Path
    trash: Trash


class RunningCopy:
    def __init__(self, machinery: CopyMachinery, base: Base, log: Sequence[Path], watch: Watch) -> None:
        self.about = base.about
        self.folder = machinery.scratch / secrets.token_hex(8)
        self.files = self.folder / "files"
        try:
            programs = find_programs(base.about.major, machinery.settings.postgresql_dirs)
        except ProgramsMissingError as missing:
            raise rehearsal_failed(f"The rehearsal copy cannot be started: {missing}", "Then try again.") from None
        capabilities = machinery.capabilities
        owner = machinery.confinement.user
        with ExitStack() as cleanup:
            self.folder.mkdir(parents=True)
            cleanup.callback(machinery.trash.take, self.folder)
            # The server opens every file for writing, so an overlay copies each one that a statement touches.
            if capabilities.has_reflinks or capabilities.overlay_unavailable_reason:
                base.copy_to(self.files, owner)
            else:
                capabilities.overlays.mount(base.files, self.folder, throwaway=True)
                cleanup.callback(capabilities.overlays.unmount, self.folder)
            write_segments(self.files, base.about.log_start, log, owner)
            self.server = cleanup.enter_context(
                Server(machinery.settings, machinery.confinement, programs, self.folder)
            )
            self.server.start(_SETTINGS, watch)
            self._cleanup = cleanup.pop_all()

    @property
    def url(self) -> str:
        """As the steps' role, past the proxy."""
        return self.server.url(self.about.role, self.about.database)

    def close(self) -> None:
        self._cleanup.close()
