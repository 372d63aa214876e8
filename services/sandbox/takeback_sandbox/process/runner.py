"""Runs one workspace's commands: steps in its sandboxes, and checks in throwaway views of them."""

from __future__ import annotations

import errno
import os
import secrets
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from takeback_sandbox.files.mount import Mount
from takeback_sandbox.git.filter_kit import variables_for
from takeback_sandbox.host import linux, overlayfs
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.host.temporary import temporary_folder
from takeback_sandbox.host.trash import Trash
from takeback_sandbox.process.confined import CommandOutcome, ConfinedProcess
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.process.mounts import SYSTEM_PATH
from takeback_sandbox.process.output import OutputCollector
from takeback_sandbox.process.script import ShellCommand
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason
from takeback_shared.system.disk_space import is_full

RaiseIfCancelled = Callable[[], None]
"""Raises once the caller no longer wants the result."""
MakeRunner = Callable[[Sequence[Mount], Sequence[Path]], "CommandRunner"]
"""Takes a workspace's mounts, and the paths to hide from its commands."""


class CommandRunner:
    def __init__(
        self,
        confinement: Confinement,
        capabilities: HostCapabilities,
        scratch: Path,
        trash: Trash,
        mounts: Sequence[Mount],
        hidden_paths: Sequence[Path],
    ) -> None:
        self._confinement = confinement
        self._capabilities = capabilities
        self._trash = trash
        self._mounts = mounts
        self._hidden_paths = hidden_paths
        self._scratch = scratch
        # Starting bubblewrap is a third of a small decision's time, so the next process starts during the wait.
        self._next: Future[ConfinedProcess] | None = None
        self._needs_idmap = any(mount.needs_idmap for mount in mounts)
        tools = [seen_at / "bin" for mount in mounts for _, seen_at in mount.read_only if (seen_at / "bin").is_dir()]
        self._search_path = os.fsencode(":".join([*map(str, tools), SYSTEM_PATH]))

    def run(self, command: ShellCommand, index: int, raise_if_cancelled: RaiseIfCancelled) -> CommandOutcome:
        """Runs a step in the folder of the mount with this index."""
        if self._needs_idmap:
            return self._with_private_mounts(lambda: self._run_in(self._mounts, command, index, raise_if_cancelled))
        if command.network or any(mount.may_be_replaced for mount in self._mounts):
            return self._run_in(self._mounts, command, index, raise_if_cancelled)
        process = self._waiting_process()
        self._next = None
        try:
            return self._run(process, self._mounts[index], command, raise_if_cancelled)
        finally:
            self._next = self._confinement.start_ahead(self._mounts, self._hidden_paths)

    def check(self, command: ShellCommand, index: int, raise_if_cancelled: RaiseIfCancelled) -> CommandOutcome:
        """What a check writes goes to a folder that nothing else reads, so even a crash leaves no trace."""
        folder = self._scratch / secrets.token_hex(8)
        overlays = not (self._confinement.unconfined or self._capabilities.overlay_unavailable_reason)

        def run() -> CommandOutcome:
            views = [replace(mount, folder=folder / str(n) / "files") for n, mount in enumerate(self._mounts)]
            for mount, view in zip(self._mounts, views, strict=True):
                if overlays:
                    overlayfs.mount(mount.folder, view.folder.parent, throwaway=True)
                else:
                    _copy(mount.folder, view.folder)
            return self._run_in(views, command, index, raise_if_cancelled)

        try:
            if overlays or self._needs_idmap:
                return self._with_private_mounts(run)
            return run()
        finally:
            self._trash.take(folder)

    def close(self) -> None:
        if self._next is not None and self._next.exception() is None:
            self._next.result().close()
        self._next = None

    def _waiting_process(self) -> ConfinedProcess:
        if self._next is not None and self._next.exception() is None and self._next.result().is_waiting():
            return self._next.result()
        self.close()
        return self._confinement.start(self._mounts, self._hidden_paths, network=False)

    def _run_in(
        self, mounts: Sequence[Mount], command: ShellCommand, index: int, raise_if_cancelled: RaiseIfCancelled
    ) -> CommandOutcome:
        process = self._confinement.start(mounts, self._hidden_paths, command.network)
        return self._run(process, mounts[index], command, raise_if_cancelled)

    def _run(
        self, process: ConfinedProcess, mount: Mount, command: ShellCommand, raise_if_cancelled: RaiseIfCancelled
    ) -> CommandOutcome:
        with ExitStack() as stack:
            folder = mount.seen_at
            home = "/tmp"
            if self._confinement.unconfined:
                folder = mount.folder
                home = str(stack.enter_context(temporary_folder()))
            command = replace(command, env={**self._git_variables(mount), **command.env})
            script = command.script(bytes(folder), self._search_path, os.fsencode(home))
            return process.run(script, command.timeout, OutputCollector(command.secrets), raise_if_cancelled)

    def _git_variables(self, current: Mount) -> dict[str, bytes]:
        """`current` may be a check's view of one of the mounts."""
        unconfined = self._confinement.unconfined
        kits = {
            mount.folder if unconfined else mount.seen_at: mount.filter_kit
            for mount in (current, *self._mounts)
            if mount.filter_kit is not None
        }
        return {name: os.fsencode(value) for name, value in variables_for(kits, unconfined).items()}

    def _with_private_mounts(self, work: Callable[[], CommandOutcome]) -> CommandOutcome:
        """A mount of a real folder must never outlive a crash: deleting the data folder would then reach into it."""

        def mount_and_work() -> CommandOutcome:
            for mount in self._mounts:
                if mount.needs_idmap and self._confinement.user is not None:
                    linux.idmap_mount(mount.folder, *self._confinement.user)
            return work()

        return linux.with_private_mounts(mount_and_work)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True)
    command = ["cp", "--archive", "--reflink=auto", "--no-target-directory", str(source), str(target)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        cause = done.stderr.partition("\n")[0]
        if os.strerror(errno.ENOSPC) in cause or is_full(target.parent):
            raise OSError(errno.ENOSPC, cause)
        raise FailedPreconditionError(
            Reason.PATH_UNREADABLE, f"A check needs a copy of the sandbox: {cause}. Fix that first."
        )
