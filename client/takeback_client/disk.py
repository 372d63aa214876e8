"""What uses the disk, and how to free it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from takeback.checkpoint.v1.retention_pb2 import FreeSpaceRequest, PruneResponse
from takeback.checkpoint.v1.retention_pb2_grpc import RetentionServiceStub
from takeback.sandbox.v1.storage_pb2 import ClearCachesRequest, GetDiskUsageRequest
from takeback.sandbox.v1.storage_pb2_grpc import StorageServiceStub
from takeback_client.connection import ServiceConnection, new_request_id
from takeback_shared.rpc.channels import LONG_TIMEOUT, is_local


@dataclass(frozen=True)
class DiskUsage:
    folder: Path
    replica: str
    """Empty if `folder` is the local daemon's. Otherwise the sandbox replica that answered, whose folder it is."""
    bytes_by_part: dict[str, int]
    """They add up to what `du -sx` says of the folder."""


class Disk:
    def __init__(self, connection: ServiceConnection) -> None:
        self._connection = connection

    def usage(self) -> DiskUsage:
        from takeback_shared.system import disk_usage  # Imported late, to keep commands quick to start.

        sandbox = self._connection.stub(StorageServiceStub).GetDiskUsage(GetDiskUsageRequest(), timeout=LONG_TIMEOUT)
        folder = Path(os.fsdecode(sandbox.folder))
        parts = dict(sandbox.bytes_by_part)
        home = self._connection.home
        address = self._connection.address("sandbox")
        if (address and not is_local(address)) or folder != (home.path / "sandbox").resolve():
            return DiskUsage(folder, sandbox.replica, parts)
        globs = {
            "checkpoints": ["checkpoint", "databases/checkpoint.db*"],
            "databases": ["databases"],
            "logs": [f"{home.log.name}*"],
        }
        for part, size in disk_usage.bytes_by_part(home.path, globs, without="sandbox").items():
            parts[part] = parts.get(part, 0) + size
        return DiskUsage(home.path, "", parts)

    def clean(self, *, ended_plans: bool = False, dry_run: bool = False) -> PruneResponse:
        """Frees the caches that no workspace uses, and checkpoints past their retention time.

        With `ended_plans`, all checkpoints go that no open plan needs. Returns what became of checkpoints.
        """
        if not dry_run:
            clear = ClearCachesRequest(request_id=new_request_id())
            self._connection.stub(StorageServiceStub).ClearCaches(clear, timeout=LONG_TIMEOUT)
        free = FreeSpaceRequest(request_id=new_request_id(), dry_run=dry_run, ended_plans=ended_plans)
        return self._connection.stub(RetentionServiceStub).FreeSpace(free, timeout=LONG_TIMEOUT).pruned
