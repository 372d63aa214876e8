"""ProcessService: reads, feeds and stops the commands of a workspace."""

from __future__ import annotations

import itertools
import signal
from collections.abc import Iterator

from grpc import ServicerContext

from takeback.sandbox.v1 import process_pb2 as pb
from takeback.sandbox.v1.process_pb2_grpc import ProcessServiceServicer
from takeback.type.v1.process_pb2 import PROCESS_STATE_ENDED, PROCESS_STATE_LOST, PROCESS_STATE_RUNNING
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_sandbox.process.command import RunningCommand
from takeback_sandbox.process.command_table import log_path
from takeback_sandbox.process.confinement import explaining_failure
from takeback_sandbox.process.loopback import Loopback
from takeback_sandbox.process.output import read_log
from takeback_sandbox.rpc.ports import relay
from takeback_sandbox.workspaces.open_workspace import OpenWorkspace
from takeback_sandbox.workspaces.registry import WorkspaceRegistry
from takeback_shared.contracts.ports import check_port, nothing_listens
from takeback_shared.errors import InvalidArgumentError, NotFoundError
from takeback_shared.paths import full_path
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import servicer

# A plan records that a step is running just before it asks for that.
_START_SECONDS = 0.25


@servicer
class ProcessService(ProcessServiceServicer):
    def __init__(self, workspaces: WorkspaceRegistry) -> None:
        self._workspaces = workspaces

    def ReadProcess(self, request: pb.ReadProcessRequest, context: ServicerContext) -> Iterator[pb.ReadProcessResponse]:
        command = self._find(request.workspace, request.process_id, _START_SECONDS)
        if command is None:
            path = log_path(self._workspaces.folder_of(request.workspace), request.process_id)
            pieces = read_log(path, request.offset)
        elif request.until == pb.READ_UNTIL_STEP_ENDS:
            pieces = command.output.follow_until_result(request.offset, context.is_active)
        elif request.until == pb.READ_UNTIL_PROCESSES_END:
            pieces = command.output.follow_until_closed(request.offset, context.is_active)
        else:
            pieces = command.output.read_so_far(request.offset)
        try:
            for piece in pieces:
                yield pb.ReadProcessResponse(data=piece.data, is_error=piece.is_error, skipped=piece.skipped)
        except FileNotFoundError:
            raise _not_found() from None

    def WriteProcess(self, request: pb.WriteProcessRequest, context: ServicerContext) -> pb.WriteProcessResponse:
        if request.input.signal and request.input.signal not in signal.valid_signals():
            raise InvalidArgumentError(
                Reason.INVALID_SIGNAL, f"There is no signal {request.input.signal}. Give a number that `kill -l` lists."
            )
        offset, closed = self._require(request.workspace, request.process_id).send(request.input)
        return pb.WriteProcessResponse(offset=offset, closed=closed)

    def StopProcess(self, request: pb.StopProcessRequest, context: ServicerContext) -> pb.StopProcessResponse:
        commands = self._workspaces.commands_of(request.workspace)
        if commands is not None and commands.table.stop_statement(request.process_id):
            return pb.StopProcessResponse(was_running=True)
        command = self._require(request.workspace, request.process_id)
        was_running = not command.is_gone
        command.stop()
        return pb.StopProcessResponse(was_running=was_running)

    def ListProcesses(self, request: pb.ListProcessesRequest, context: ServicerContext) -> pb.ListProcessesResponse:
        response = pb.ListProcessesResponse()
        for process_id in request.process_ids:
            command = self._find(request.workspace, process_id, wait_seconds=0)
            if command is None:
                response.processes.add(process_id=process_id, state=PROCESS_STATE_LOST)
            else:
                state = PROCESS_STATE_ENDED if command.is_gone else PROCESS_STATE_RUNNING
                response.processes.add(
                    process_id=process_id, state=state, exit_code=command.exit_code, hosts=command.hosts()
                )
        return response

    def ConnectPort(
        self, request_iterator: Iterator[pb.ConnectPortRequest], context: ServicerContext
    ) -> Iterator[pb.ConnectPortResponse]:
        opening = next(request_iterator, pb.ConnectPortRequest())
        check_port(opening.port)
        loopback = self._loopback(opening.workspace)
        with explaining_failure():
            connection = None if loopback is None else loopback.connect(opening.port)
        if connection is None:
            raise nothing_listens(opening.port)
        yield from relay(connection, itertools.chain([opening], request_iterator), context)

    def ProbePort(self, request: pb.ProbePortRequest, context: ServicerContext) -> pb.ProbePortResponse:
        loopback = self._loopback(request.workspace)
        return pb.ProbePortResponse(listening=loopback is not None and loopback.is_listening(request.port))

    def ProbePath(self, request: pb.ProbePathRequest, context: ServicerContext) -> pb.ProbePathResponse:
        workspace = self._workspaces.loaded(request.workspace)
        if workspace is None or workspace.restore_pending or request.resource not in workspace.files:
            return pb.ProbePathResponse()
        return pb.ProbePathResponse(status=workspace.files[request.resource].probe(request.path))

    def KillOtherProcesses(
        self, request: pb.KillOtherProcessesRequest, context: ServicerContext
    ) -> pb.KillOtherProcessesResponse:
        with self._workspaces.hold(request.workspace) as workspace:
            live = workspace.commands.live
            if live is None:
                return pb.KillOtherProcessesResponse()
            response = pb.KillOtherProcessesResponse(killed_process_ids=live.kill_all_but(request.kept_process_ids))
            for process_id, seen_at in live.replaced_files():
                if path := _in_workspace(workspace, seen_at):
                    response.replaced_files.add(process_id=process_id, path=path)
            return response

    def ResumeProcesses(
        self, request: pb.ResumeProcessesRequest, context: ServicerContext
    ) -> pb.ResumeProcessesResponse:
        self._workspaces.resume(request.workspace)
        return pb.ResumeProcessesResponse()

    def _find(self, ref: WorkspaceRef, process_id: str, wait_seconds: float) -> RunningCommand | None:
        commands = self._workspaces.commands_of(ref)
        return None if commands is None else commands.table.find(process_id, wait_seconds)

    def _loopback(self, ref: WorkspaceRef) -> Loopback | None:
        commands = self._workspaces.commands_of(ref)
        return None if commands is None else commands.loopback()

    def _require(self, ref: WorkspaceRef, process_id: str) -> RunningCommand:
        command = self._find(ref, process_id, _START_SECONDS)
        if command is None:
            raise _not_found()
        return command


def _in_workspace(workspace: OpenWorkspace, seen_at: bytes) -> bytes | None:
    for resource, sandbox in workspace.files.items():
        if path := sandbox.mount.path_inside(seen_at):
            return full_path(resource, path)
    return None


def _not_found() -> NotFoundError:
    return NotFoundError(
        Reason.PROCESS_NOT_FOUND, "The workspace has no such process. It has not started, or it is long gone."
    )
