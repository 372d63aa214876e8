"""Runs a step or a check on the sandbox that it fits."""

from __future__ import annotations

import math
import stat
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from google.protobuf.duration_pb2 import Duration

from takeback.sandbox.v1 import workspace_pb2 as pb
from takeback.type.v1.step_pb2 import Step
from takeback_sandbox.process.command import RaiseIfCancelled
from takeback_sandbox.process.shell_command import ShellCommand
from takeback_sandbox.resources.access import ResourceAccess
from takeback_sandbox.sandbox import DatabaseSandbox
from takeback_sandbox.settings import Settings
from takeback_sandbox.workspaces.open_workspace import OpenWorkspace
from takeback_shared.contracts.hosts import Host, parse_hosts
from takeback_shared.contracts.programs import wrapping_problem
from takeback_shared.contracts.steps import choose_resource, is_open_ended
from takeback_shared.db.idempotency import request_id_of
from takeback_shared.errors import AbortedError, InvalidArgumentError, TakebackError
from takeback_shared.ids import new_id, short_name
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason

_POLL_SECONDS = 0.05


def run_tool(
    workspace: OpenWorkspace, request: pb.RunToolRequest, settings: Settings, raise_if_cancelled: RaiseIfCancelled
) -> pb.RunToolResponse:
    request_id = request_id_of(request)
    step = request.step
    if request_id in workspace.tool_results:
        return workspace.tool_results[request_id]
    if request_id in workspace.started:
        raise AbortedError(
            Reason.OUTCOME_UNKNOWN,
            "This step was started before, and its result is lost. Restore a checkpoint, then go on.",
        )
    workspace.require_restored()
    tool = step.WhichOneof("tool")
    if tool is None:
        raise InvalidArgumentError(Reason.INVALID_STEP, "The step names no tool. Give one, such as `shell`.")
    name = _resource_for(step.resource, workspace.databases if tool == "sql" else workspace.files, tool)
    timeout = _seconds(step.timeout, settings)
    command = _shell_command(workspace, name, step, timeout) if tool == "shell" else None
    if request_id:
        workspace.note_start(request_id)
    if command is not None:
        result = workspace.commands.run(
            request_id or new_id(),
            command,
            name,
            raise_if_cancelled,
            tell_writes=step.HasField("reads"),
            wrapping=step.wrapping if step.HasField("wrapping") else None,
        )
    elif tool == "call":
        result = workspace.commands.run_call(step.call, name, raise_if_cancelled, may_join=request.calls_may_join)
    elif tool == "sql":
        database = workspace.databases[name]
        with workspace.commands.table.statement(request_id) as stop, _interrupting(database, raise_if_cancelled, stop):
            result = database.run(step.sql.statement, timeout, step.network)
    else:
        result = _run_file_tool(workspace, name, step)
    raise_if_cancelled()
    if tool in ("shell", "call"):
        for rehearsal in workspace.rehearsals.values():
            result.notices.extend(rehearsal.end_step())
    result.resource = name
    if request_id:
        workspace.tool_results[request_id] = result
    return result


def run_check(
    workspace: OpenWorkspace, request: pb.RunCheckRequest, settings: Settings, raise_if_cancelled: RaiseIfCancelled
) -> pb.RunCheckResponse:
    workspace.require_restored()
    timeout = _seconds(request.timeout, settings)
    if request.HasField("sql"):
        database = workspace.databases[_resource_for(request.resource, workspace.databases, "sql")]
        with _interrupting(database, raise_if_cancelled, threading.Event()):
            result = database.check(request.sql.statement, timeout)
        raise_if_cancelled()
        return result
    name = _resource_for(request.resource, workspace.files, "shell")
    command = ShellCommand.of(Step(shell=request.shell), timeout, workspace.members[name].resource.access)
    with ExitStack() as copies:
        databases = [copies.enter_context(each.throwaway_endpoint()) for each in workspace.rehearsals.values()]
        outcome = workspace.commands.check(replace(command, databases=databases), name, raise_if_cancelled)
    return pb.RunCheckResponse(exit_code=outcome.exit_code, output=outcome.output)


def _shell_command(workspace: OpenWorkspace, name: str, step: Step, timeout: float) -> ShellCommand:
    if step.background and not workspace.is_live:
        raise InvalidArgumentError(
            Reason.INVALID_STEP, "Only a live workspace can run a step in the background. Open it with `live`."
        )
    if step.HasField("wrapping") and (problem := wrapping_problem(step)):
        raise InvalidArgumentError(Reason.INVALID_STEP, f"The step {problem}.")
    if is_open_ended(step):
        timeout = math.inf
    access = workspace.members[name].resource.access
    command = ShellCommand.of(step, timeout, access, _allowed_hosts(workspace, step, access))
    return replace(command, databases=[each.endpoint() for each in workspace.rehearsals.values()])


def _allowed_hosts(workspace: OpenWorkspace, step: Step, access: ResourceAccess) -> list[Host]:
    """A command sees all of the workspace's folders, so it has the hosts of them all."""
    try:
        hosts = parse_hosts(step.allow_hosts)
    except ValueError as mistake:
        raise InvalidArgumentError(Reason.INVALID_STEP, f"`allow_hosts` has a mistake: {mistake}.") from None
    access.allowed.check_step_hosts(hosts)
    for member in workspace.members.values():
        listed = parse_hosts(member.resource.definition.allow_hosts)
        member.resource.access.allowed.check_step_hosts(listed)  # The operator's list may have changed since.
        hosts += listed
    return hosts


@contextmanager
def _interrupting(
    database: DatabaseSandbox, raise_if_cancelled: RaiseIfCancelled, stop: threading.Event
) -> Iterator[None]:
    """Ends a statement that is no longer wanted, which would keep its locks, and keep the service from stopping."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            try:
                raise_if_cancelled()
            except TakebackError:
                stop.set()
            if stop.is_set():
                database.interrupt()

    thread = threading.Thread(target=watch, name="statement-watch")
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _run_file_tool(workspace: OpenWorkspace, name: str, step: Step) -> pb.RunToolResponse:
    sandbox = workspace.files[name]
    if step.WhichOneof("tool") not in ("write_file", "edit_file", "delete_file"):
        return sandbox.run_file_tool(step)
    sandbox.begin_step(is_command=False)
    result = sandbox.run_file_tool(step)
    if result.exit_code:
        return result
    result.notices.extend(sandbox.notices())
    path = result.touched_paths[-1]
    if sandbox.mount.scope.leaves_out(path, stat.S_IFREG):
        result.output += f"{path_in_message(path)} is excluded, so no rollback or Apply covers this change.\n".encode()
    return result


def _resource_for(asked: str, fitting: Collection[str], tool: str) -> str:
    if chosen := choose_resource(short_name(asked), fitting):
        return chosen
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
