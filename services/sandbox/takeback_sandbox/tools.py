"""Runs a step or a check on the sandbox that it fits."""

from __future__ import annotations

import os
import stat
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from google.protobuf.duration_pb2 import Duration

from takeback.sandbox.v1 import workspace_pb2 as pb
from takeback.type.v1.notice_pb2 import NOTICE_KIND_MADE_READABLE, Notice
from takeback.type.v1.step_pb2 import Step
from takeback_sandbox.commands.runner import Tick
from takeback_sandbox.commands.script import Command
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.reopening import reopen
from takeback_sandbox.files.walk import file_clock
from takeback_sandbox.problems import path_failed
from takeback_sandbox.settings import Settings
from takeback_sandbox.strategy import DatabaseSandbox
from takeback_sandbox.workspace import Sandboxes
from takeback_shared.errors import AbortedError, FailedPreconditionError, InvalidArgumentError, TakebackError
from takeback_shared.ids import short_name
from takeback_shared.notices import notice
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason

_REMEMBERED_RESULTS = 4
_TICK_SECONDS = 0.05


def run_tool(sandboxes: Sandboxes, request_id: str, step: Step, settings: Settings, tick: Tick) -> pb.RunToolResponse:
    """`tick` raises once the caller no longer wants the result."""
    if request_id in sandboxes.results:
        return sandboxes.results[request_id]
    if request_id in sandboxes.started:
        raise AbortedError(
            Reason.OUTCOME_UNKNOWN,
            "This step was started before, and its result is lost. Restore a checkpoint, then go on.",
        )
    require_restored(sandboxes)
    tool = step.WhichOneof("tool")
    if tool is None:
        raise InvalidArgumentError(Reason.INVALID_STEP, "The step names no tool. Give one, such as `shell`.")
    name = _target(step.resource, sandboxes.databases if tool == "sql" else sandboxes.files, tool)
    timeout = _seconds(step.timeout, settings)
    command = Command.of(step.shell, timeout, step.env, step.secrets, step.network) if tool == "shell" else None
    if request_id:
        sandboxes.note_start(request_id)
    if command is not None:
        result = _run_shell(sandboxes, name, command, step.HasField("reads"), tick)
    elif tool == "sql":
        with _interrupting(sandboxes.databases[name], tick):
            result = sandboxes.databases[name].run(step.sql.statement, timeout, step.network)
    else:
        result = _run_file_tool(sandboxes, name, step)
    tick()
    result.resource = name
    if request_id:
        sandboxes.results = dict([*sandboxes.results.items(), (request_id, result)][-_REMEMBERED_RESULTS:])
    return result


def run_check(sandboxes: Sandboxes, request: pb.RunCheckRequest, settings: Settings, tick: Tick) -> pb.RunCheckResponse:
    require_restored(sandboxes)
    timeout = _seconds(request.timeout, settings)
    if request.HasField("sql"):
        database = sandboxes.databases[_target(request.resource, sandboxes.databases, "sql")]
        with _interrupting(database, tick):
            result = database.check(request.sql.statement, timeout)
        tick()
        return result
    index = list(sandboxes.files).index(_target(request.resource, sandboxes.files, "shell"))
    outcome = sandboxes.runner.check(Command.of(request.shell, timeout, {}, (), network=False), index, tick)
    return pb.RunCheckResponse(exit_code=outcome.exit_code, output=outcome.output)


def require_restored(sandboxes: Sandboxes) -> None:
    if sandboxes.restore_pending:
        raise FailedPreconditionError(
            Reason.RESTORE_PENDING,
            "The workspace was rebuilt, or a write to it was cut short. Restore a checkpoint first.",
        )


def _run_shell(sandboxes: Sandboxes, name: str, command: Command, tell_writes: bool, tick: Tick) -> pb.RunToolResponse:
    def keep_up() -> None:
        tick()
        for sandbox in sandboxes.files.values():
            sandbox.drain()

    for sandbox in sandboxes.files.values():
        sandbox.begin_step(is_command=True)
    started = file_clock()
    tops = [(sandbox.mount.folder, _mode(sandbox.mount.folder)) for sandbox in sandboxes.files.values()]
    try:
        outcome = sandboxes.runner.run(command, list(sandboxes.files).index(name), keep_up)
    finally:
        for top, mode in tops:  # No checkpoint holds this mode, so a rollback could not take a change to it back.
            if _mode(top) != mode:
                top.chmod(mode)
        for sandbox in sandboxes.files.values():
            sandbox.drop_new_privileges(started)
        notices = _reopen_real_folders(sandboxes, started)
        for resource, sandbox in sandboxes.files.items():  # A command that was ended may have dropped an ACL too.
            real = sandboxes.members[resource].source.path
            sandbox.end_command(real, started, must_update=tell_writes and resource == name)
            notices += sandbox.notices(resource, real)
    return pb.RunToolResponse(
        exit_code=outcome.exit_code,
        output=outcome.output,
        output_truncated=outcome.truncated,
        touched_paths=sandboxes.files[name].written_since(started) if tell_writes else (),
        notices=notices,
    )


def _reopen_real_folders(sandboxes: Sandboxes, started: int) -> list[Notice]:
    notices = []
    for name, sandbox in sandboxes.files.items():
        if sandbox.mount.in_place and os.geteuid() != 0:
            with Folder(sandbox.mount.folder) as folder:
                if paths := reopen(folder, sandbox.mount.scope, started):
                    notices.append(notice(NOTICE_KIND_MADE_READABLE, name, paths))
    return notices


@contextmanager
def _interrupting(database: DatabaseSandbox, tick: Tick) -> Iterator[None]:
    """Ends a statement that is no longer wanted, which would keep its locks, and keep the service from stopping."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_TICK_SECONDS):
            try:
                tick()
            except TakebackError:
                database.interrupt()

    (thread := threading.Thread(target=watch, name="statement-watch")).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _run_file_tool(sandboxes: Sandboxes, name: str, step: Step) -> pb.RunToolResponse:
    sandbox = sandboxes.files[name]
    if step.WhichOneof("tool") not in ("write_file", "edit_file", "delete_file"):
        return sandbox.run_file_tool(step)
    sandbox.begin_step(is_command=False)
    result = sandbox.run_file_tool(step)
    if result.exit_code:
        return result
    result.notices.extend(sandbox.notices(name, sandboxes.members[name].source.path))
    if sandbox.mount.scope.leaves_out(path := result.touched_paths[-1], stat.S_IFREG):
        result.output += f"{path_in_message(path)} is excluded, so no rollback or Apply covers this change.\n".encode()
    return result


def _mode(top: Path) -> int:
    try:
        return stat.S_IMODE(os.stat(top).st_mode)
    except OSError as failure:
        raise path_failed("read", b"", failure) from None


def _target(asked: str, fitting: Collection[str], tool: str) -> str:
    if short_name(asked) in fitting or (not asked and len(fitting) == 1):
        return short_name(asked) or next(iter(fitting))
    if not fitting:
        needed = "database" if tool == "sql" else "folder or repository"
        raise InvalidArgumentError(Reason.INVALID_STEP, f"The {tool} tool needs a {needed}. Add one to the project.")
    problem = f"does not fit a resource {asked!r}" if asked else "fits more than one resource"
    raise InvalidArgumentError(
        Reason.INVALID_STEP, f"The {tool} tool {problem}. Set `resource` to one of: {', '.join(fitting)}."
    )


def _seconds(timeout: Duration, settings: Settings) -> float:
    seconds = timeout.seconds + timeout.nanos / 1e9
    if seconds < 0:
        raise InvalidArgumentError(Reason.INVALID_STEP, "The timeout is negative. Give a positive one.")
    return seconds or settings.step_timeout_seconds
