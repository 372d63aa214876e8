"""Runs a rule's command on a throwaway view of a workspace's sandboxes, in namespaces of its own."""

from __future__ import annotations

import errno
import logging
import os
import secrets
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from takeback_sandbox.files.mount import Mount, MountRole
from takeback_sandbox.files.overlay_obstacles import find_obstacle
from takeback_sandbox.files.workers import FileWorkers
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.host.trash import Trash
from takeback_sandbox.process.command import CommandOutcome, RaiseIfCancelled
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.process.output import OutputLog
from takeback_sandbox.process.private_mounts import with_private_mounts
from takeback_sandbox.process.shell_command import ShellCommand
from takeback_sandbox.process.starter import CommandStarter
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason
from takeback_shared.system.disk_space import is_full

log = logging.getLogger(__name__)


class CheckRunner:
    def __init__(
        self,
        confinement: Confinement,
        starter: CommandStarter,
        capabilities: HostCapabilities,
        workers: FileWorkers,
        scratch: Path,
        trash: Trash,
    ) -> None:
        self._confinement = confinement
        self._starter = starter
        self._capabilities = capabilities
        self._workers = workers
        self._scratch = scratch
        self._trash = trash

    def check(
        self,
        command: ShellCommand,
        mounts: Sequence[Mount],
        index: int,
        hidden_paths: Sequence[Path],
        raise_if_cancelled: RaiseIfCancelled,
    ) -> CommandOutcome:
        """What a check writes goes to a folder that nothing else reads, so even a crash leaves no trace."""
        folder = self._scratch / secrets.token_hex(8)
        overlays = not (self._confinement.unconfined or self._capabilities.overlay_unavailable_reason)

        def run() -> CommandOutcome:
            views = [replace(mount, folder=folder / str(n) / "files") for n, mount in enumerate(mounts)]
            with ExitStack() as mounted:
                for mount, view in zip(mounts, views, strict=True):
                    if overlays and self._mount_view(mount, view.folder.parent):
                        mounted.callback(self._capabilities.overlays.unmount, view.folder.parent)
                    else:
                        _copy(mount.folder, view.folder)
                namespaces = self._confinement.start(views, hidden_paths, views[index].image)
                output = OutputLog(folder / "output", command.secrets)
                running = self._starter.start(command, namespaces, views, index, output, is_live=False)
                return running.wait(raise_if_cancelled)

        try:
            if (overlays and os.geteuid() == 0) or any(mount.needs_idmap for mount in mounts):
                return with_private_mounts(mounts, self._confinement.user, run)
            return run()
        finally:
            self._trash.take(folder)

    def _mount_view(self, mount: Mount, folder: Path) -> bool:
        """False if a plain user's overlay cannot cover this folder, which must then be copied."""
        overlays = self._capabilities.overlays
        is_plain_user = os.geteuid() != 0
        obstacle = ""
        if is_plain_user and mount.role is MountRole.SANDBOX:
            obstacle = find_obstacle(mount.folder, overlays.upper_of(mount.folder), self._workers)
        if not obstacle:
            try:
                overlays.mount(mount.folder, folder, throwaway=True)
            except OSError as failure:
                if not (is_plain_user and mount.may_be_replaced):  # A real folder may be on anything.
                    raise
                obstacle = f"no overlay mounts on it ({failure.strerror})"
        if obstacle:
            log.info("A check copies %s, because %s.", mount.seen_at, obstacle)
        return not obstacle


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    command = ["cp", "--archive", "--reflink=auto", "--no-target-directory", f"{source}/.", str(target)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        cause = done.stderr.partition("\n")[0]
        if os.strerror(errno.ENOSPC) in cause or is_full(target.parent):
            raise OSError(errno.ENOSPC, cause)
        raise FailedPreconditionError(
            Reason.PATH_UNREADABLE, f"A check needs a copy of the sandbox: {cause}. Fix that first."
        )
