"""The `overlay` strategy: an overlayfs mount over a cached copy of a folder, which plans share and never change."""

from __future__ import annotations

from pathlib import Path

from takeback.type.v1 import workspace_pb2
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.strategies.common.folder_maker import FolderMaker
from takeback_sandbox.strategies.common.plain_copy import PlainCopyStrategy
from takeback_sandbox.strategies.common.real_files import LockedResource, ScannedResource


class Overlay(PlainCopyStrategy):
    number = workspace_pb2.STRATEGY_OVERLAY

    def __init__(self, maker: FolderMaker, capabilities: HostCapabilities) -> None:
        super().__init__(maker)
        self._capabilities = capabilities

    def is_default_for(self, resource: ResolvedResource) -> bool:
        return resource.is_folder and not self._capabilities.overlay_unavailable_reason

    def unavailable_reason(self, resource: ResolvedResource) -> str:
        return super().unavailable_reason(resource) or self._capabilities.overlay_unavailable_reason

    def fill(self, real: LockedResource, folder: Path) -> ScannedResource:
        return self._maker.link_overlay_base(real, folder)
