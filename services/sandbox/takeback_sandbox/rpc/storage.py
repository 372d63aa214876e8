"""StorageService: measures this replica's data folder, and clears its caches."""

from __future__ import annotations

from grpc import ServicerContext

from takeback.sandbox.v1 import storage_pb2 as pb
from takeback.sandbox.v1.storage_pb2_grpc import StorageServiceServicer
from takeback_sandbox.files.resource_cache import ResourceCaches
from takeback_sandbox.host.data_folders import DataFolders
from takeback_sandbox.host.trash import Trash
from takeback_sandbox.images.cache import ImageCache
from takeback_sandbox.rehearsal.copies.cache import BaseCache
from takeback_shared.rpc.servicer import servicer


@servicer
class StorageService(StorageServiceServicer):
    def __init__(
        self,
        replica: str,
        folders: DataFolders,
        caches: ResourceCaches,
        images: ImageCache,
        bases: BaseCache,
        trash: Trash,
    ) -> None:
        self._bases = bases
        self._images = images
        self._replica = replica
        self._folders = folders
        self._caches = caches
        self._trash = trash

    def GetDiskUsage(self, request: pb.GetDiskUsageRequest, context: ServicerContext) -> pb.GetDiskUsageResponse:
        return pb.GetDiskUsageResponse(
            replica=self._replica, folder=bytes(self._folders.top), bytes_by_part=self._folders.measure()
        )

    def ClearCaches(self, request: pb.ClearCachesRequest, context: ServicerContext) -> pb.ClearCachesResponse:
        self._caches.clear()
        self._images.clear()
        self._bases.clear()
        self._trash.empty()
        return pb.ClearCachesResponse()
