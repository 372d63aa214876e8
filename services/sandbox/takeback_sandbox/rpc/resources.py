"""ResourceService: registers resources."""

from __future__ import annotations

from grpc import ServicerContext

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback.sandbox.v1.resource_pb2_grpc import ResourceServiceServicer
from takeback_sandbox.images.library import ImageLibrary
from takeback_sandbox.rehearsal.generations import Generations
from takeback_sandbox.resources.registry import ResourceRegistry
from takeback_shared.rpc.servicer import servicer


@servicer
class ResourceService(ResourceServiceServicer):
    def __init__(self, resources: ResourceRegistry, images: ImageLibrary, generations: Generations) -> None:
        self._generations = generations
        self._images = images
        self._resources = resources

    def CreateResource(self, request: pb.CreateResourceRequest, context: ServicerContext) -> pb.CreateResourceResponse:
        return self._resources.create(request)

    def GetResource(self, request: pb.GetResourceRequest, context: ServicerContext) -> pb.GetResourceResponse:
        resource = self._resources.get(request.name)
        if request.pin_image and resource.environment.HasField("image"):
            resource.environment.image.digest = self._images.pin(self._resources.resolve(resource.resource_id))
        return pb.GetResourceResponse(resource=resource)

    def ListResources(self, request: pb.ListResourcesRequest, context: ServicerContext) -> pb.ListResourcesResponse:
        return self._resources.page(request)

    def DeleteResource(self, request: pb.DeleteResourceRequest, context: ServicerContext) -> pb.DeleteResourceResponse:
        return self._resources.delete(request)

    def RefreshResource(
        self, request: pb.RefreshResourceRequest, context: ServicerContext
    ) -> pb.RefreshResourceResponse:
        resource = self._resources.get(request.name)
        if resource.kind == pb.RESOURCE_KIND_POSTGRESQL:
            self._generations.outdate(resource.location)
        return pb.RefreshResourceResponse()
