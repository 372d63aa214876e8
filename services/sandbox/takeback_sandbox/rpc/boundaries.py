"""BoundaryService: hands a wrapped program's boundaries to the plan service, and takes its answers."""

from __future__ import annotations

from functools import partial

from grpc import ServicerContext

from takeback.sandbox.v1 import program_pb2 as pb
from takeback.sandbox.v1.program_pb2_grpc import BoundaryServiceServicer
from takeback_sandbox.workspaces.registry import WorkspaceRegistry
from takeback_shared.errors import NotFoundError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import servicer

# A plan records that a step is running just before it asks for that.
_START_SECONDS = 0.25


@servicer
class BoundaryService(BoundaryServiceServicer):
    def __init__(self, workspaces: WorkspaceRegistry) -> None:
        self._workspaces = workspaces

    def NextBoundary(self, request: pb.NextBoundaryRequest, context: ServicerContext) -> pb.NextBoundaryResponse:
        commands = self._workspaces.commands_of(request.workspace)
        program = commands.programs.find(request.process_id, _START_SECONDS) if commands and commands.programs else None
        if program is None:
            raise NotFoundError(
                Reason.PROCESS_NOT_FOUND, "The workspace has no such program. It has not started, or it is long gone."
            )
        return program.attend(request, partial(self._workspaces.activity_of, request.workspace))

    def EndQuietCall(self, request: pb.EndQuietCallRequest, context: ServicerContext) -> pb.EndQuietCallResponse:
        if commands := self._workspaces.commands_of(request.workspace):
            commands.end_quiet_call()
        return pb.EndQuietCallResponse()
