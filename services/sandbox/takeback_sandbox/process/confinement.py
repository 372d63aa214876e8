"""How this machine confines commands, found out once by trying."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from takeback_sandbox.entries import Owner
from takeback_sandbox.files.mount import Mount
from takeback_sandbox.process.bubblewrap import find_bubblewrap
from takeback_sandbox.process.confined import ConfinedProcess, ProcessStartError, scratch_bytes
from takeback_sandbox.process.denials import Denial, Restrictions, explain
from takeback_sandbox.process.mounts import mount_arguments, scratch_folders
from takeback_sandbox.settings import Settings

_ISOLATION = ["--die-with-parent", "--new-session", *(f"--unshare-{what}" for what in ("pid", "ipc", "uts"))]
# Root's bubblewrap can reach folders that the step's user cannot. `setpriv` then gives up these three as well.
_AS_ROOT = ["--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETPCAP"]
_AS_USER = ["--unshare-user", "--cap-drop", "ALL"]


class Confinement:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._private = [path.resolve() for path in (settings.data_dir, *settings.private_dirs)]
        # Its threads last as long as the service, and confined processes end with the thread that started them.
        self._starter = ThreadPoolExecutor(4, "process-starter")
        self.user: Owner = (settings.step_uid, settings.step_gid) if os.geteuid() == 0 else None
        """Who commands run as, if not as this process's user."""
        self.unconfined = False
        if settings.allow_unconfined and self.denial():
            self.unconfined = True
            self.user = None

    def denial(self) -> Denial | None:
        """Why bubblewrap does not work, if it does not."""
        try:
            self._confined([], [], network=False).close()
        except ProcessStartError as failure:
            return _explained(failure)
        return None

    def start(self, mounts: Sequence[Mount], hidden_paths: Sequence[Path], network: bool) -> ConfinedProcess:
        """Starts a process that ends, at the latest, with the calling thread."""
        try:
            if self.unconfined:
                return ConfinedProcess([], self.user, self._settings)
            return self._confined(mounts, hidden_paths, network)
        except ProcessStartError as failure:
            raise _explained(failure).as_error() from None

    def start_ahead(self, mounts: Sequence[Mount], hidden_paths: Sequence[Path]) -> Future[ConfinedProcess]:
        return self._starter.submit(self.start, mounts, hidden_paths, network=False)

    def close(self) -> None:
        self._starter.shutdown()

    def _confined(self, mounts: Sequence[Mount], hidden_paths: Sequence[Path], network: bool) -> ConfinedProcess:
        bubblewrap = find_bubblewrap()
        # They may be under /etc, which commands see. Renewal can move what a link leads to, so they are found anew.
        keys = [Path(file).resolve() for file in (self._settings.tls_key_file, self._settings.token_file) if file]
        size = scratch_bytes(self._settings) if bubblewrap.sizes_tmpfs else None
        command = [
            bubblewrap.program,
            *_ISOLATION,
            *(_AS_ROOT if os.geteuid() == 0 else _AS_USER),
            *([] if network else ["--unshare-net"]),
            *mount_arguments(mounts, [*self._private, *keys, *hidden_paths], size),
        ]
        return ConfinedProcess(
            command, self.user, self._settings, [] if bubblewrap.sizes_tmpfs else scratch_folders(mounts)
        )


def _explained(failure: ProcessStartError) -> Denial:
    # AppArmor knows a program by its real path.
    program = os.path.realpath(shutil.which("bwrap") or "/usr/bin/bwrap")
    return explain(str(failure), program, Restrictions.read())
