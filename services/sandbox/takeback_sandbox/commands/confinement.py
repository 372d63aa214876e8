"""How this machine confines commands, found out once by trying."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from takeback_sandbox.commands.cell import Cell, CellError
from takeback_sandbox.commands.view import Mount, mount_arguments
from takeback_sandbox.files.walk import Owner
from takeback_sandbox.settings import Settings
from takeback_shared.errors import FailedPreconditionError

REMEDY = (
    "Install bubblewrap 0.8 or later and allow it user namespaces, "
    "or set TAKEBACK_ALLOW_UNCONFINED=1 for the sandbox service to run commands unconfined."
)
_ISOLATION = ["--die-with-parent", "--new-session", *(f"--unshare-{what}" for what in ("pid", "ipc", "uts"))]
# Root's bubblewrap can reach folders that the step's user cannot. `setpriv` then gives up these three as well.
_AS_ROOT = ["--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETPCAP"]
_AS_USER = ["--unshare-user", "--cap-drop", "ALL"]


class Confinement:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._private = [path.resolve() for path in (settings.data_dir, *settings.private_dirs)]
        # Its threads last as long as the service, and cells end with the thread that started them.
        self._starter = ThreadPoolExecutor(4, "cell-starter")
        self.user: Owner = (settings.step_uid, settings.step_gid) if os.geteuid() == 0 else None
        """Who commands run as, if not as this process's user."""
        self.unconfined = False
        if settings.allow_unconfined and self.obstacle():
            self.unconfined, self.user = True, None

    def obstacle(self) -> str:
        """Why bubblewrap does not work. Empty if it does."""
        try:
            Cell(self._bubblewrap([], [], network=False), self.user, self._settings).close()
        except CellError as failure:
            return str(failure)
        return ""

    def start(self, mounts: Sequence[Mount], secret: Sequence[Path], network: bool) -> Cell:
        """Starts a cell that ends, at the latest, with the calling thread."""
        try:
            bubblewrap = [] if self.unconfined else self._bubblewrap(mounts, secret, network)
            return Cell(bubblewrap, self.user, self._settings)
        except CellError as failure:
            raise FailedPreconditionError(
                "CONFINEMENT_UNAVAILABLE", f"Commands cannot be confined here ({failure}). {REMEDY}"
            ) from None

    def start_ahead(self, mounts: Sequence[Mount], secret: Sequence[Path]) -> Future[Cell]:
        return self._starter.submit(self.start, mounts, secret, network=False)

    def close(self) -> None:
        self._starter.shutdown()

    def _bubblewrap(self, mounts: Sequence[Mount], secret: Sequence[Path], network: bool) -> list[str]:
        program = shutil.which("bwrap")
        if program is None:
            raise CellError("bubblewrap is not installed")
        # They may be under /etc, which commands see. Renewal can move what a link leads to, so they are found anew.
        keys = [Path(file).resolve() for file in (self._settings.tls_key_file, self._settings.token_file) if file]
        return [
            program,
            *_ISOLATION,
            *(_AS_ROOT if os.geteuid() == 0 else _AS_USER),
            *([] if network else ["--unshare-net"]),
            *mount_arguments(mounts, [*self._private, *keys, *secret], self._settings.step_memory_bytes),
        ]
