"""A real server whose handlers do what a test tells them."""

import time
from contextlib import ExitStack, closing
from pathlib import Path

from grpc_health.v1 import health_pb2, health_pb2_grpc

from takeback.checkpoint.v1 import content_pb2, content_pb2_grpc
from takeback.sandbox.v1 import resource_pb2 as pb
from takeback.sandbox.v1 import resource_pb2_grpc as rpc
from takeback.sandbox.v1 import transfer_pb2, transfer_pb2_grpc
from takeback_shared.auth.credentials import Credentials
from takeback_shared.rpc.channels import connect
from takeback_shared.rpc.server import serving
from takeback_shared.rpc.servicer import servicer
from takeback_shared.settings import ServiceSettings
from takeback_shared.telemetry.providers import Telemetry


@servicer
class Resources(rpc.ResourceServiceServicer):
    def GetResource(self, request, context):
        return pb.GetResourceResponse(resource=pb.Resource(name=self.replica.run(request, context)))

    def DeleteResource(self, request, context):
        self.replica.run(request, context)
        return pb.DeleteResourceResponse()


@servicer
class Contents(content_pb2_grpc.ContentServiceServicer):
    def ReadContent(self, request, context):
        for text in self.replica.run(request, context):
            yield content_pb2.ReadContentResponse(data=text.encode())


@servicer
class Transfers(transfer_pb2_grpc.TransferServiceServicer):
    def Merge(self, requests, context):
        self.replica.run(list(requests), context)
        return transfer_pb2.MergeResponse()


def settings_with(**given):
    return ServiceSettings.load(**{"listen": "127.0.0.1:0", "database_url": "", "data_dir": Path("/"), **given})


class Replica(ExitStack):
    """`behave` gets each call's context. Unless it is set, the replica answers with its own address."""

    def __init__(self, *, ready=None, drain=None, **settings):
        super().__init__()
        self.requests = []
        self.behave = lambda _context: self.address
        servicers = [Resources(), Contents(), Transfers()]
        for each in servicers:
            each.replica = self
        server = serving(settings_with(**settings), Telemetry("test"), servicers, ready=ready, drain=drain)
        self.address = self.enter_context(server)

    def run(self, request, context):
        self.requests.append(request)
        return self.behave(context)


class Network(ExitStack):
    """Replicas and channels that are closed together."""

    def replica(self, **settings):
        return self.enter_context(Replica(**settings))

    def channel(self, address, settings, metadata=(), **options):
        channel = connect("test", address, metadata, credentials=Credentials(**settings), **options)
        return self.enter_context(closing(channel))


def get(channel, **options):
    return rpc.ResourceServiceStub(channel).GetResource(pb.GetResourceRequest(), **options).resource.name


def read(channel, **options):
    return content_pb2_grpc.ContentServiceStub(channel).ReadContent(content_pb2.ReadContentRequest(), **options)


def merge(channel, **options):
    return transfer_pb2_grpc.TransferServiceStub(channel).Merge(iter([transfer_pb2.MergeRequest()]), **options)


def health(channel, service=""):
    status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service)).status
    return health_pb2.HealthCheckResponse.ServingStatus.Name(status)


def eventually(condition):
    give_up = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.01)
    return result
