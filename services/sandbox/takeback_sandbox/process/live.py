"""Runs a live workspace's steps in one set of namespaces, where what they leave running goes on."""

from __future__ import annotations

import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.files.held_files import HeldFile
from takeback_sandbox.process.command import CommandOutcome, RaiseIfCancelled, RunningCommand
from takeback_sandbox.process.command_table import CommandTable
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.process.freezing import FreezerPause
from takeback_sandbox.process.loopback import Loopback
from takeback_sandbox.process.mounts import scratch_folders
from takeback_sandbox.process.namespaces import BubblewrapNamespaces
from takeback_sandbox.process.output import OutputLog
from takeback_sandbox.process.pausing import SignalPause
from takeback_sandbox.process.runner import WorkspaceView
from takeback_sandbox.process.shell_command import ShellCommand
from takeback_sandbox.process.starter import CommandStarter


class UnreportedWrites(NamedTuple):
    """The files that processes can write through memory, of which inotify says nothing."""

    files: set[HeldFile]
    are_all: bool
    """False if a process hides its files, as `ssh-agent` does."""


class LiveSteps:
    """Its namespaces are made for the first step, and again if they have been killed."""

    def __init__(
        self, confinement: Confinement, starter: CommandStarter, view: WorkspaceView, commands: CommandTable
    ) -> None:
        self._confinement = confinement
        self._starter = starter
        self._view = view
        self._commands = commands
        self._namespaces: BubblewrapNamespaces | None = None
        self._pause: SignalPause | FreezerPause | None = None
        self.secrets: set[bytes] = set()
        """Those of every step so far, since a later step can print what an earlier one has left."""

    def run(
        self, process_id: str, command: ShellCommand, index: int, raise_if_cancelled: RaiseIfCancelled
    ) -> CommandOutcome:
        return self.start(process_id, command, index).wait(raise_if_cancelled)

    def start(self, process_id: str, command: ShellCommand, index: int) -> RunningCommand:
        namespaces = self.open()
        self.secrets.update(command.secrets)
        # An agent redraws its screen for hours, and must not be ended for that.
        keep_last = self._commands.kept_output_bytes if command.wrapper else None
        output = OutputLog(self._commands.log_path(process_id), self.secrets, keep_last)
        running = self._starter.start(command, namespaces, self._view.mounts, index, output, is_live=True)
        self._commands.add(process_id, running)
        return running

    def renew_mounts(self) -> None:
        """New ones would cost the plan its processes and its `/tmp`, so they stay."""

    def close(self) -> None:
        for command in self._commands.running().values():
            command.kill("ended with its workspace")
        if self._namespaces is not None:
            self._namespaces.close()
        self._namespaces = None
        self._pause = None

    def loopback(self) -> Loopback | None:
        """None before its first command. Any thread may ask."""
        namespaces = self._namespaces
        return None if namespaces is None else namespaces.loopback

    def has_processes(self) -> bool:
        return self._namespaces is not None and bool(self._namespaces.commands_processes())

    def pause(self) -> None:
        if self._pause is not None:
            self._pause.pause()

    def resume(self) -> None:
        if self._pause is not None:
            self._pause.resume()

    def kill_all_but(self, process_ids: Collection[str]) -> list[str]:
        """Returns those that it killed."""
        killed = []
        for process_id, command in self._commands.running().items():
            if process_id not in process_ids:
                command.kill("ended, because its step was taken back")
                killed.append(process_id)
        return killed

    def unreported_writes(self) -> UnreportedWrites:
        files: set[HeldFile] = set()
        are_all = True
        if self._namespaces is not None:
            procfs = self._namespaces.procfs
            for process in self._namespaces.commands_processes():
                try:
                    files.update(procfs.shared_mappings(process.pid))
                    # These may have been mapped and unmapped again. Closing one is reported.
                    files.update(procfs.open_files(process.pid, stat.S_IRUSR | stat.S_IWUSR))
                except PermissionError:
                    are_all = False
        return UnreportedWrites(files, are_all)

    def replaced_files(self) -> Iterator[tuple[str, bytes]]:
        """Each process id with the former path of a file that it writes to, and that has lost its name."""
        if self._namespaces is None:
            return
        procfs = self._namespaces.procfs
        for process_id, command in self._commands.running().items():
            files: set[HeldFile] = set()
            for process in procfs.tagged(command.tag):
                with suppress(PermissionError):  # This is only for a warning.
                    files.update(procfs.shared_mappings(process.pid))
                    files.update(procfs.open_files(process.pid, stat.S_IWUSR))
            for path in sorted({file.former_path for file in files if file.former_path}):
                yield process_id, path

    def scratch_folders(self) -> list[Path]:
        """Where the service reaches the folders that steps share, and that no checkpoint holds."""
        if self._namespaces is None or not self._namespaces.is_alive():
            return []
        return [self._namespaces.root / folder.lstrip("/") for folder in scratch_folders(self._view.mounts)]

    def open(self) -> BubblewrapNamespaces:
        if self._namespaces is not None and not self._namespaces.is_alive():
            self.close()
        if self._namespaces is None:
            mounts = self._view.mounts
            # All the resources of a live workspace have the same image, if any.
            self._namespaces = self._confinement.start_shared(mounts, self._view.hidden_paths, mounts[0].image)
            cgroup = self._namespaces.cgroup
            self._pause = SignalPause(self._namespaces) if cgroup is None else FreezerPause(self._namespaces, cgroup)
        return self._namespaces
