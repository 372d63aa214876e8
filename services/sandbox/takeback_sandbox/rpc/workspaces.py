"""WorkspaceService."""

from __future__ import annotations

from grpc import ServicerContext

from takeback.sandbox.v1 import workspace_pb2 as pb
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceServicer
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_sandbox import tools
from takeback_sandbox.commands.runner import Tick
from takeback_sandbox.diagnosis import diagnose
from takeback_sandbox.machine import Machine
from takeback_sandbox.workspaces import Workspaces
from takeback_shared.db.idempotency import request_id_of
from takeback_shared.errors import CancelledError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import servicer


@servicer
class WorkspaceService(WorkspaceServiceServicer):
    def __init__(self, machine: Machine, workspaces: Workspaces) -> None:
        self._machine = machine
        self._workspaces = workspaces

    def OpenWorkspace(self, request: pb.OpenWorkspaceRequest, context: ServicerContext) -> pb.OpenWorkspaceResponse:
        return self._workspaces.open(request)

    def CloseWorkspace(self, request: pb.CloseWorkspaceRequest, context: ServicerContext) -> pb.CloseWorkspaceResponse:
        self._workspaces.close(request.workspace)
        return pb.CloseWorkspaceResponse()

    def RunTool(self, request: pb.RunToolRequest, context: ServicerContext) -> pb.RunToolResponse:
        with self._workspaces.hold(request.workspace) as sandboxes:
            tick = self._still_wanted(request.workspace, context)
            return tools.run_tool(sandboxes, request_id_of(request), request.step, self._machine.settings, tick)

    def RunCheck(self, request: pb.RunCheckRequest, context: ServicerContext) -> pb.RunCheckResponse:
        with self._workspaces.hold(request.workspace) as sandboxes:
            tick = self._still_wanted(request.workspace, context)
            return tools.run_check(sandboxes, request, self._machine.settings, tick)

    def Diagnose(self, request: pb.DiagnoseRequest, context: ServicerContext) -> pb.DiagnoseResponse:
        return pb.DiagnoseResponse(findings=diagnose(self._machine))

    def _still_wanted(self, ref: WorkspaceRef, context: ServicerContext) -> Tick:
        def tick() -> None:
            self._workspaces.check_epoch(ref)
            if not context.is_active():
                raise CancelledError(Reason.CANCELLED, "The caller went away, so the command was ended.")

        tick()  # The wait for the workspace may have outlasted the call.
        return tick
