"""Empties a replica that is stopping, so that one plan's long step holds up no other plan."""

from __future__ import annotations

import time

from takeback.sandbox.v1.workspace_pb2 import RunToolRequest
from takeback_sandbox.errors import workspace_lost
from takeback_sandbox.workspaces.open_workspace import OpenWorkspace
from takeback_sandbox.workspaces.readiness import Readiness
from takeback_sandbox.workspaces.registry import WorkspaceRegistry
from takeback_sandbox.workspaces.replicas import Replicas
from takeback_shared.contracts.steps import reads_input

# Longer than the gap between a step and the checkpoint that follows it.
_QUIET_SECONDS = 0.5
_POLL_SECONDS = 0.05


class Drain:
    def __init__(self, readiness: Readiness, replicas: Replicas, workspaces: WorkspaceRegistry) -> None:
        self._stopping = readiness.stopping
        self._replicas = replicas
        self._workspaces = workspaces

    def send_elsewhere(self, workspace: OpenWorkspace, request: RunToolRequest) -> None:
        """Has the plan rebuild its workspace on another replica before this step, if that loses it nothing."""
        if not self._stopping.is_set() or request.request_id in workspace.started:
            return
        step = request.step
        # The plan cannot tell this from a step that was cut short, and repeats none of these by itself.
        if step.network or step.allow_hosts or reads_input(step):
            return
        if workspace.is_all_in_checkpoints() and self._replicas.roomiest() and self._workspaces.give_up(workspace):
            raise workspace_lost()

    def wait_until_quiet(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._workspaces.any_used_within(_QUIET_SECONDS) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
