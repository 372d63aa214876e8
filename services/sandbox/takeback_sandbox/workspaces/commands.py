"""A workspace's commands, and the periods in which they can write to its sandboxes.

Such a period is one step. In a live workspace it is also the time between two steps, and it ends with a pause.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from takeback.sandbox.v1.workspace_pb2 import RunToolResponse
from takeback.type.v1.notice_pb2 import Notice
from takeback.type.v1.program_pb2 import ProgramCall, Wrapping
from takeback_sandbox.environment.workspace_environment import WorkspaceEnvironment
from takeback_sandbox.files import excluded_outputs
from takeback_sandbox.files.clock import file_clock
from takeback_sandbox.files.mount import MountRole
from takeback_sandbox.files.sandbox import FileSandbox
from takeback_sandbox.files.workers import FileWorkers
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.process.checks import CheckRunner
from takeback_sandbox.process.command import CommandOutcome, RaiseIfCancelled
from takeback_sandbox.process.command_table import CommandTable
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.process.live import LiveSteps
from takeback_sandbox.process.loopback import Loopback
from takeback_sandbox.process.network.hints import network_hint
from takeback_sandbox.process.network.proxy import HostProxy
from takeback_sandbox.process.runner import SeparateSteps, StepRunner, WorkspaceView
from takeback_sandbox.process.shell_command import ShellCommand
from takeback_sandbox.process.starter import CommandStarter
from takeback_sandbox.programs.folders import ProgramFolders
from takeback_sandbox.programs.program import Activity
from takeback_sandbox.programs.workspace_programs import WorkspacePrograms
from takeback_sandbox.settings import Settings
from takeback_sandbox.workspaces.activity import ActivityWatch
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason


@dataclass(frozen=True)
class CommandMachinery:
    """What the commands of all workspaces share."""

    settings: Settings
    confinement: Confinement
    starter: CommandStarter
    checks: CheckRunner
    capabilities: HostCapabilities
    proxy: HostProxy
    workers: FileWorkers


class WorkspaceCommands:
    """All but `table`, `programs`, `loopback`, `has_running` and `end_quiet_call` need the workspace's lock."""

    def __init__(
        self,
        machinery: CommandMachinery,
        folder: Path,
        files: Mapping[str, FileSandbox],
        environment: WorkspaceEnvironment,
        hidden_paths: Sequence[Path],
        *,
        is_live: bool,
    ) -> None:
        self._checks = machinery.checks
        self._files = files
        self._environment = environment
        self._view = WorkspaceView(environment.mounts, [*hidden_paths, *environment.hidden_paths])
        self.table = CommandTable(folder, machinery.settings.step_output_bytes)
        self.live: LiveSteps | None = None
        self.programs: WorkspacePrograms | None = None
        if is_live:
            folders = ProgramFolders(folder / "programs", machinery.confinement.user, machinery.workers)
            view = replace(self._view, mounts=[*environment.mounts, folders.home, folders.conversations])
            self.live = LiveSteps(machinery.confinement, machinery.starter, view, self.table)
            self.programs = WorkspacePrograms(machinery.settings, machinery.proxy, folders, self.live, view.mounts)
        self._steps: StepRunner = self.live or SeparateSteps(
            machinery.confinement, machinery.starter, self._view, self.table
        )
        self._activity = ActivityWatch(files.values())
        self._writing_since: int | None = None

    def loopback(self) -> Loopback | None:
        return self.live.loopback() if self.live else None

    def has_running(self) -> bool:
        return bool(self.table.running())

    def run(
        self,
        process_id: str,
        command: ShellCommand,
        resource: str,
        raise_if_cancelled: RaiseIfCancelled,
        *,
        tell_writes: bool,
        wrapping: Wrapping | None,
    ) -> RunToolResponse:
        while_running = partial(self._keep_up, raise_if_cancelled)
        index = self._index_of(resource)
        started = self._begin_writing()
        try:
            if wrapping is None:
                outcome = self._steps.run(process_id, command, index, while_running)
            else:
                outcome = self._require_programs().run(process_id, command, wrapping, index, while_running)
        finally:  # A command that was ended may have done the same damage.
            notices = self._end_writing(started, must_update=resource if tell_writes else "")
        if hint := self._hint_for(resource, outcome):
            notices.append(hint)
        if outcome.exit_code and not command.network and (hint := network_hint(resource, outcome.output)):
            notices.append(hint)
        return RunToolResponse(
            exit_code=outcome.exit_code,
            output=outcome.output,
            output_truncated=outcome.truncated,
            touched_paths=self._files[resource].written_since(started) if tell_writes else (),
            notices=notices,
            printed_size=outcome.printed_size,
            left_running=outcome.left_running,
            hosts=outcome.hosts,
            had_input=outcome.had_input,
        )

    def run_call(
        self, call: ProgramCall, resource: str, raise_if_cancelled: RaiseIfCancelled, *, may_join: bool
    ) -> RunToolResponse:
        programs = self._require_programs()
        while_running = partial(self._keep_up, raise_if_cancelled)
        started = self._begin_writing()
        try:
            response = programs.run_call(call, while_running, self._activity.is_quiet, may_join=may_join)
        finally:
            notices = self._end_writing(started, must_update="")
        response.notices.extend(notices)
        if hint := self._hint_for(resource, response):
            response.notices.append(hint)
        return response

    def end_quiet_call(self) -> None:
        if self.programs and self._activity.is_quiet():
            self.programs.end_open_calls()

    def activity(self) -> Activity | None:
        """None while the processes are paused."""
        return None if self._writing_since is None else self._activity.drain()

    def check(self, command: ShellCommand, resource: str, raise_if_cancelled: RaiseIfCancelled) -> CommandOutcome:
        view = self._view
        index = self._index_of(resource)
        outcome = self._checks.check(command, view.mounts, index, view.hidden_paths, raise_if_cancelled)
        if hint := self._hint_for(resource, outcome):
            return replace(outcome, output=outcome.output + f"\n[takeback: {hint.message}]\n".encode())
        return outcome

    def pause(self) -> None:
        """Afterwards nothing writes to the sandboxes, and they know of all that was written."""
        if self._writing_since is not None:
            self._end_writing(self._writing_since, must_update="")

    def resume(self) -> None:
        if self._writing_since is None and self.live and self.live.has_processes():
            self._begin_writing()

    def before_rewrite(self) -> None:
        if any(mount.has_inner_mounts() for mount in self._view.mounts if mount.role is MountRole.SANDBOX):
            self._steps.renew_mounts()

    def outdate_scratch(self, clock: int) -> None:
        """After a restore: what steps have built in a shared folder since `clock` may be of sources that are gone."""
        self._environment.outdate(clock)
        if self.live:
            for folder in self.live.scratch_folders():
                excluded_outputs.outdate_folder(folder, clock)

    def close(self) -> None:
        self._steps.close()

    def _require_programs(self) -> WorkspacePrograms:
        if self.programs is None:
            raise InvalidArgumentError(
                Reason.INVALID_STEP, "Only a live workspace can have a wrapped program. Open it with `live`."
            )
        return self.programs

    def _keep_up(self, raise_if_cancelled: RaiseIfCancelled) -> None:
        raise_if_cancelled()
        self._activity.drain()

    def _begin_writing(self) -> int:
        for sandbox in self._files.values():
            sandbox.begin_step(is_command=True)
        self._activity.begin()
        self._writing_since = file_clock()
        if self.live:
            self.live.resume()
        return self._writing_since

    def _end_writing(self, started: int, must_update: str) -> list[Notice]:
        """`must_update` names a resource whose index has to be brought up to date."""
        if self.live:
            self.live.pause()
            unreported = self.live.unreported_writes()
            for sandbox in (*self._files.values(), self._require_programs().folders.conversation_sandbox):
                sandbox.expect_unreported(unreported.files, are_all=unreported.are_all)
        self._writing_since = None
        for sandbox in self._files.values():
            sandbox.undo_forbidden_changes(started)
        notices = []
        for resource, sandbox in self._files.items():
            sandbox.end_command(started, must_update=resource == must_update)
            notices += sandbox.notices()
        return notices

    def _hint_for(self, resource: str, outcome: CommandOutcome | RunToolResponse) -> Notice | None:
        if outcome.exit_code == 0:
            return None
        return self._environment.hint_for(self._index_of(resource), outcome.output)

    def _index_of(self, resource: str) -> int:
        return list(self._files).index(resource)
