"""Opens a workspace that may have to copy a database first, and says how far that has got."""

from __future__ import annotations

import time

import grpc

from takeback.sandbox.v1.workspace_pb2 import OpenWithProgressRequest, OpenWorkspaceRequest, OpenWorkspaceResponse
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from takeback_plan.domain.steps import MAX_TIMEOUT_SECONDS
from takeback_plan.runtime.lease import PlanLease
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.reasons import Reason

# Each line is an event for good. With pauses that grow so, an hour's copying gives about 40.
_PAUSE_AS_SHARE_OF_WAIT = 0.2


def open_with_progress(
    lease: PlanLease, sandbox: WorkspaceServiceStub, request: OpenWorkspaceRequest
) -> OpenWorkspaceResponse:
    def attempt(opening: OpenWorkspaceRequest, timeout: float) -> OpenWorkspaceResponse:
        began = time.monotonic()
        next_report = 0.0
        responses = sandbox.OpenWithProgress(OpenWithProgressRequest(opening=opening), timeout=timeout)
        opened = OpenWorkspaceResponse()
        try:
            for response in responses:
                waited = time.monotonic() - began
                if response.HasField("opened"):
                    opened = response.opened
                elif waited >= next_report:
                    lease.report(response.progress)
                    next_report = waited * (1 + _PAUSE_AS_SHARE_OF_WAIT)
                else:
                    lease.reload()
        finally:
            responses.cancel()  # If the plan was cancelled or taken over, this ends the copying.
        return opened

    try:
        return lease.call(attempt, request, MAX_TIMEOUT_SECONDS)
    except TakebackError as error:
        if error.reason != grpc.StatusCode.UNIMPLEMENTED.name:
            raise
    raise FailedPreconditionError(
        Reason.STRATEGY_UNAVAILABLE, "The sandbox service is too old for a rehearsal. Upgrade it."
    )
