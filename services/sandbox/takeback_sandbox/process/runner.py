"""What runs one workspace's steps, and the kind that gives each step namespaces of its own."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from takeback_sandbox.files.mount import ImageRoot, Mount
from takeback_sandbox.process.command import CommandOutcome, RaiseIfCancelled
from takeback_sandbox.process.command_table import CommandTable
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.process.namespaces import Namespaces
from takeback_sandbox.process.output import OutputLog
from takeback_sandbox.process.private_mounts import with_private_mounts
from takeback_sandbox.process.shell_command import ShellCommand
from takeback_sandbox.process.starter import CommandStarter


@dataclass(frozen=True)
class WorkspaceView:
    """What a workspace's commands see of it."""

    mounts: Sequence[Mount]
    hidden_paths: Sequence[Path]


class StepRunner(Protocol):
    def run(
        self, process_id: str, command: ShellCommand, index: int, raise_if_cancelled: RaiseIfCancelled
    ) -> CommandOutcome:
        """Runs a step in the folder of the mount with this index."""

    def renew_mounts(self) -> None:
        """The folders on which some of the mounts lie are about to be rewritten."""

    def close(self) -> None: ...


class SeparateSteps:
    """Nothing of a step outlives it."""

    def __init__(
        self, confinement: Confinement, starter: CommandStarter, view: WorkspaceView, commands: CommandTable
    ) -> None:
        self._confinement = confinement
        self._starter = starter
        self._view = view
        self._commands = commands
        # Starting bubblewrap is a third of a small decision's time, so the next namespaces are made during the wait.
        self._next: Future[Namespaces] | None = None
        self._next_image: ImageRoot | None = None

    def run(
        self, process_id: str, command: ShellCommand, index: int, raise_if_cancelled: RaiseIfCancelled
    ) -> CommandOutcome:
        mounts = self._view.mounts
        image = mounts[index].image

        def run() -> CommandOutcome:
            output = OutputLog(self._commands.log_path(process_id), command.secrets)
            running = self._starter.start(command, self._take_namespaces(image), mounts, index, output, is_live=False)
            self._commands.add(process_id, running)
            return running.wait(raise_if_cancelled)

        if any(mount.needs_idmap for mount in mounts):
            return with_private_mounts(mounts, self._confinement.user, run)
        if any(mount.may_be_replaced for mount in mounts):
            return run()
        try:
            return run()
        finally:
            self._next = self._confinement.start_ahead(mounts, self._view.hidden_paths, image)
            self._next_image = image

    def renew_mounts(self) -> None:
        self.close()

    def close(self) -> None:
        if ready := self._take_ready():
            ready.close()

    def _take_namespaces(self, image: ImageRoot | None) -> Namespaces:
        if ready := self._take_ready():
            if ready.is_alive() and self._next_image is image:
                return ready
            ready.close()
        return self._confinement.start(self._view.mounts, self._view.hidden_paths, image)

    def _take_ready(self) -> Namespaces | None:
        """If making them ahead has failed, it fails again for the step, which then reports it."""
        ready = self._next
        self._next = None
        if ready is None or ready.exception() is not None:
            return None
        return ready.result()
