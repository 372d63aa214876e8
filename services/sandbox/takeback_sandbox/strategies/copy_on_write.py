"""The `copy_on_write` strategy: a private copy of a folder, made by reflink where the file system can."""

from __future__ import annotations

from pathlib import Path

from takeback.type.v1 import workspace_pb2
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.strategies.common.plain_copy import PlainCopyStrategy
from takeback_sandbox.strategies.common.real_files import LockedResource, ScannedResource


class CopyOnWrite(PlainCopyStrategy):
    number = workspace_pb2.STRATEGY_COPY_ON_WRITE

    def is_default_for(self, resource: ResolvedResource) -> bool:
        return resource.is_folder

    def fill(self, real: LockedResource, folder: Path) -> ScannedResource:
        return self._maker.copy_files(real, folder)
