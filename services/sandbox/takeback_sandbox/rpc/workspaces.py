"""WorkspaceService: opens workspaces, and runs steps and checks in them."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from grpc import ServicerContext

from takeback.sandbox.v1 import workspace_pb2 as pb
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceServicer
from takeback.type.v1.environment_pb2 import ENVIRONMENT_KIND_HOST
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_sandbox.doctor import diagnose
from takeback_sandbox.environment.finding import host_finding
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.images.finding import images_finding
from takeback_sandbox.process.command import RaiseIfCancelled
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.rehearsal.finding import rehearsals_finding
from takeback_sandbox.resources.allowed_locations import AllowedLocations
from takeback_sandbox.settings import Settings
from takeback_sandbox.workspaces import tools
from takeback_sandbox.workspaces.drain import Drain
from takeback_sandbox.workspaces.registry import WorkspaceRegistry
from takeback_shared.errors import CancelledError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import servicer

_PROGRESS_SECONDS = 1


@servicer
class WorkspaceService(WorkspaceServiceServicer):
    def __init__(
        self,
        settings: Settings,
        workspaces: WorkspaceRegistry,
        confinement: Confinement,
        capabilities: HostCapabilities,
        allowed: AllowedLocations,
        drain: Drain,
    ) -> None:
        self._drain = drain
        self._allowed = allowed
        self._settings = settings
        self._confinement = confinement
        self._capabilities = capabilities
        self._workspaces = workspaces

    def OpenWorkspace(self, request: pb.OpenWorkspaceRequest, context: ServicerContext) -> pb.OpenWorkspaceResponse:
        return self._open(request, lambda _line: _require_caller(context))

    def OpenWithProgress(
        self, request: pb.OpenWithProgressRequest, context: ServicerContext
    ) -> Iterator[pb.OpenWithProgressResponse]:
        latest = ""

        def report(line: str) -> None:
            nonlocal latest
            _require_caller(context)
            latest = line

        with ThreadPoolExecutor(1, "opening") as thread:
            opening = thread.submit(contextvars.copy_context().run, self._open, request.opening, report)
            sent = ""
            while not wait([opening], _PROGRESS_SECONDS).done:
                if latest != sent:
                    sent = latest
                    yield pb.OpenWithProgressResponse(progress=sent)
        yield pb.OpenWithProgressResponse(opened=opening.result())

    def CloseWorkspace(self, request: pb.CloseWorkspaceRequest, context: ServicerContext) -> pb.CloseWorkspaceResponse:
        self._workspaces.close(request.workspace)
        return pb.CloseWorkspaceResponse()

    def RunTool(self, request: pb.RunToolRequest, context: ServicerContext) -> pb.RunToolResponse:
        with self._workspaces.hold(request.workspace) as workspace:
            raise_if_cancelled = self._cancellation_check(request.workspace, context)
            self._drain.send_elsewhere(workspace, request)
            return tools.run_tool(workspace, request, self._settings, raise_if_cancelled)

    def RunCheck(self, request: pb.RunCheckRequest, context: ServicerContext) -> pb.RunCheckResponse:
        with self._workspaces.hold(request.workspace) as workspace:
            raise_if_cancelled = self._cancellation_check(request.workspace, context)
            return tools.run_check(workspace, request, self._settings, raise_if_cancelled)

    def Diagnose(self, request: pb.DiagnoseRequest, context: ServicerContext) -> pb.DiagnoseResponse:
        findings = diagnose(self._settings.data_dir.resolve(), self._confinement, self._capabilities)
        findings.append(images_finding(self._settings, unconfined=self._confinement.unconfined))
        findings.append(rehearsals_finding(self._settings, unconfined=self._confinement.unconfined))
        if request.environment.kind == ENVIRONMENT_KIND_HOST:
            findings.append(host_finding(request.environment, self._allowed, self._capabilities))
        return pb.DiagnoseResponse(findings=findings)

    def _open(self, request: pb.OpenWorkspaceRequest, report: Callable[[str], None]) -> pb.OpenWorkspaceResponse:
        response = self._workspaces.open(request, report)
        response.unconfined = self._confinement.unconfined
        return response

    def _cancellation_check(self, ref: WorkspaceRef, context: ServicerContext) -> RaiseIfCancelled:
        def raise_if_cancelled() -> None:
            self._workspaces.check_epoch(ref)
            _require_caller(context)

        raise_if_cancelled()  # The wait for the workspace may have outlasted the call.
        return raise_if_cancelled


def _require_caller(context: ServicerContext) -> None:
    if not context.is_active():
        raise CancelledError(Reason.CANCELLED, "The caller went away, so the command was ended.")
