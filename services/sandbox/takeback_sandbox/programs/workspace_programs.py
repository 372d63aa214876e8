"""Starts a live workspace's wrapped programs, and lets their calls run."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePosixPath

from takeback.sandbox.v1.workspace_pb2 import RunToolResponse
from takeback.type.v1.program_pb2 import ProgramCall, ProgramSetup, Wrapping
from takeback_sandbox.files.mount import Mount, MountRole
from takeback_sandbox.host.trash import delete_tree
from takeback_sandbox.process.command import CommandOutcome, RaiseIfCancelled, RunningCommand
from takeback_sandbox.process.confinement import explaining_failure
from takeback_sandbox.process.live import LiveSteps
from takeback_sandbox.process.network.proxy import HostProxy
from takeback_sandbox.process.shell_command import ShellCommand, Wrapper
from takeback_sandbox.programs import staging
from takeback_sandbox.programs.boundaries import call_withdrawn
from takeback_sandbox.programs.call_result import CallResult
from takeback_sandbox.programs.folders import ProgramFolders
from takeback_sandbox.programs.gateway import Gateway
from takeback_sandbox.programs.hooks import serving_hooks
from takeback_sandbox.programs.program import WrappedProgram
from takeback_sandbox.programs.upstreams import upstream_of
from takeback_sandbox.resources.access import ResourceAccess
from takeback_sandbox.settings import Settings
from takeback_shared.contracts.programs import HOME_PLACEHOLDER, STAND_IN_KEY, gateway_placeholder
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason

_TICK_SECONDS = 0.02
_MOST_REMEMBERED = 100
# A local server takes any word for a key, such as its own name, which must stay wherever else it stands.
_SHORTEST_REAL_KEY = 16
_TAKEN_BACK = (
    "The files and this conversation have been put back to an earlier point. "
    "A tool call from before that which has no result, or is marked as interrupted, has left no change."
)


class WorkspacePrograms:
    """Only `run` and `run_call` need the workspace's lock."""

    def __init__(
        self, settings: Settings, proxy: HostProxy, folders: ProgramFolders, steps: LiveSteps, mounts: Sequence[Mount]
    ) -> None:
        self.folders = folders
        self._settings = settings
        self._proxy = proxy
        self._steps = steps
        self._mounts = mounts
        self._programs: dict[str, WrappedProgram] = {}
        self._added = threading.Condition()

    def find(self, process_id: str, wait_seconds: float) -> WrappedProgram | None:
        with self._added:
            return self._added.wait_for(lambda: self._programs.get(process_id), wait_seconds)

    def run(
        self,
        process_id: str,
        command: ShellCommand,
        wrapping: Wrapping,
        index: int,
        raise_if_cancelled: RaiseIfCancelled,
    ) -> CommandOutcome:
        """Returns once it has started, as for any background command."""
        program = WrappedProgram(wrapping, self._settings.step_input_lease_seconds)
        self._add(process_id, program)
        running = None
        try:
            setup = program.take_setup(raise_if_cancelled)
            running = self._start(process_id, command, program, setup, index)
        finally:
            program.note_start(running)
        return replace(running.wait(raise_if_cancelled), had_input=True)

    def run_call(
        self, call: ProgramCall, raise_if_cancelled: RaiseIfCancelled, is_quiet: Callable[[], bool], *, may_join: bool
    ) -> RunToolResponse:
        """Returns once the call has ended, with all that overlap with it."""
        program = next((each for each in self._running() if each.decision_id == call.program_decision_id), None)
        if program is None or program.command is None:
            raise call_withdrawn()
        result = CallResult(call, program.command, self._steps.secrets)
        with program.boundaries.letting_run(call, may_join=may_join) as calls:
            while not calls.ended.wait(_TICK_SECONDS):
                raise_if_cancelled()
                if is_quiet() and program.boundaries.has_waiting_call():  # The open one may be waiting for that.
                    program.boundaries.end_open_calls()
        return result.response(calls)

    def end_open_calls(self) -> None:
        for program in self._running():
            program.boundaries.end_open_calls()

    def end_conversations(self) -> None:
        """A program would go on from what it has in memory, and write that over a conversation that is restored."""
        for program in self._running():
            if program.wrapping.conversation_folders and program.command:
                program.command.kill("ended, because its conversation was taken back")

    def _running(self) -> list[WrappedProgram]:
        with self._added:
            return [program for program in self._programs.values() if not program.has_ended]

    def _add(self, process_id: str, program: WrappedProgram) -> None:
        with self._added:
            ended = [each for each, known in self._programs.items() if known.has_ended]
            for forgotten in ended[:-_MOST_REMEMBERED]:
                del self._programs[forgotten]
            self._programs[process_id] = program
            self._added.notify_all()

    def _start(
        self, process_id: str, command: ShellCommand, program: WrappedProgram, setup: ProgramSetup, index: int
    ) -> RunningCommand:
        wrapping = program.wrapping
        staging.check_setup(setup)
        home = self._mounts[index].variables.get("HOME", str(self.folders.home.seen_at))
        self._refuse_paths_in_resources(Path(home), [*staging.paths_in_home(setup), *wrapping.conversation_folders])
        program.is_resumed = bool(wrapping.resume_argv) and self.folders.is_restored(wrapping.name)
        if program.is_resumed:
            program.boundaries.tell_model(_TAKEN_BACK)
        with ExitStack() as on_failure:
            cleanup = on_failure.enter_context(ExitStack())
            cleanup.callback(program.close)
            by_text = self._serve_models(program, setup, command.access, cleanup)
            replacements = staging.Replacements({HOME_PLACEHOLDER.encode(): os.fsencode(home), **by_text})
            staged = self._stage(program, setup, replacements, cleanup)
            variables = {"HOME": os.fsencode(home), **command.env}
            variables |= {name: value.encode() for name, value in setup.env.items()}
            wrapped = replace(
                command,
                argv=tuple(map(replacements.applied_to, wrapping.resume_argv if program.is_resumed else command.argv)),
                env={name: replacements.applied_to(value) for name, value in variables.items()},
                wrapper=Wrapper(bytes(staged / "etc"), program.is_abandoned, cleanup.close),
            )
            running = self._steps.start(process_id, wrapped, index)
            on_failure.pop_all()
        self.folders.note_resumed(wrapping.name)
        return running

    def _serve_models(
        self, program: WrappedProgram, setup: ProgramSetup, access: ResourceAccess, cleanup: ExitStack
    ) -> dict[bytes, bytes]:
        """Returns what is to stand in place of each placeholder and key."""
        by_text = {}
        loopback = self._steps.open().loopback
        for model in program.wrapping.models:
            upstream = upstream_of(model, setup, access)
            gateway = Gateway(upstream, loopback, program.boundaries)
            with explaining_failure():
                port = cleanup.enter_context(self._proxy.listening(loopback, gateway.serve))
            by_text[gateway_placeholder(model.name).encode()] = f"http://127.0.0.1:{port}".encode()
            if len(upstream.key) >= _SHORTEST_REAL_KEY:
                by_text[upstream.key] = STAND_IN_KEY.encode()
        return by_text

    def _stage(
        self, program: WrappedProgram, setup: ProgramSetup, replacements: staging.Replacements, cleanup: ExitStack
    ) -> PurePosixPath:
        """Returns where the sandbox sees its files."""
        name = new_id()
        folder = self.folders.staged.path / name
        seen_at = PurePosixPath(self.folders.staged.seen_at, name)
        conversation = PurePosixPath(self.folders.conversations.seen_at, program.wrapping.name)
        folder.mkdir()
        cleanup.callback(delete_tree, folder)
        folders = program.wrapping.conversation_folders
        script = staging.preparing_script(seen_at, setup.deleted_files, conversation, folders)
        staging.stage(folder, setup, replacements, script)
        requests = folder / staging.OWN_FOLDER / "requests"
        shared_memory = self._steps.open().root / "dev/shm"
        boundaries = program.boundaries
        cleanup.enter_context(serving_hooks(requests, shared_memory, boundaries.begin, boundaries.finish))
        return seen_at

    def _refuse_paths_in_resources(self, home: Path, paths: Sequence[str]) -> None:
        resources = [mount.seen_at for mount in self._mounts if mount.role is MountRole.SANDBOX]
        for path in paths:
            if any(map((home / path).is_relative_to, resources)):
                raise FailedPreconditionError(
                    Reason.PATH_OUTSIDE_SANDBOX,
                    f"The program keeps {path[:200]!r} in its home folder, which here is part of a resource, so Apply "
                    "would write it. Work on a folder that does not hold it.",
                )
