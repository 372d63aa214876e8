"""One address for all four services: the plan service's."""

import json
import queue
import threading
from contextlib import ExitStack

import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from takeback.sandbox.v1.resource_pb2 import GetResourceRequest
from takeback.sandbox.v1.resource_pb2_grpc import ResourceServiceStub
from takeback_client import Client
from takeback_local.main import main
from takeback_shared import errors
from takeback_shared.auth.credentials import Credentials
from takeback_shared.auth.permissions import BY_SERVICE
from takeback_shared.call_metadata import REPLICA_KEY
from takeback_shared.rpc.server import serving
from takeback_shared.rpc.servicer import caller
from takeback_shared.telemetry.providers import Telemetry
from tests.shared.scripted import get, merge, read, settings_with
from tests.support.pki import environment
from tests.support.plans import refused
from tests.support.postgres import free_port
from tests.support.secured import SecuredStack


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    stack = SecuredStack(tmp_path_factory.mktemp("gateway"))
    stack.settings["plan"]["gateway"] = True
    yield stack.start()
    stack.close()


@pytest.fixture
def start_gateway(network, pki):
    def start(address, **more):
        addresses = {f"{peer}_address": address for peer in ("checkpoint", "invariant", "sandbox")}
        settings = settings_with(**pki.service_settings() | addresses | more)
        return network.enter_context(serving(settings, Telemetry("test"), [], as_gateway=True))

    return start


@pytest.fixture
def replica(network, pki):
    return network.replica(**pki.service_settings())


def test_the_client_and_the_command_line_need_one_address(secured, monkeypatch, capsys):
    def client(*grant):
        credentials = Credentials(**secured.pki.client_settings(*grant))
        return clients.enter_context(Client(secured.address("plan"), credentials=credentials))

    with ExitStack() as clients:
        admin = client("admin")
        secured.add_project(admin, "app")
        plan, other = admin.open_plan("app"), admin.open_plan("app")
        own = plan.shell("echo changed > file").decision.run.after_checkpoint_id
        others = other.shell("echo secret > file").decision.run.after_checkpoint_id
        agent = client("agent", "agent", plan.plan_id)
        assert agent.checkpoints.get(own).checkpoint_id == own
        with refused("OUTSIDE_PLAN"):
            agent.checkpoints.get(others)
        with refused("ROLE_NOT_ALLOWED"):
            client("viewer").resources.add("more", str(secured.resources / "app"))
    for name, value in environment({"address": secured.address("plan")} | secured.pki.client_settings("admin")).items():
        monkeypatch.setenv(name, value)
    assert main(["plan", "diff", plan.plan_id]) == 0
    assert "+changed" in capsys.readouterr().out
    assert main(["invariant", "list", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out) == []


def test_reflection_lists_every_service(secured):
    channel = secured.channel("plan", secured.pki.client_settings("viewer"))
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    [answer] = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(iter([request]))
    assert {each.name for each in answer.list_services_response.service} == {*BY_SERVICE, "grpc.health.v1.Health"}


def test_each_kind_of_call_arrives_with_its_callers_token_and_deadline(network, pki, replica, start_gateway):
    address = start_gateway(replica.address)
    channel = network.channel(address, pki.client_settings("service", "ada"))
    replica.behave = caller
    assert get(channel) == "ada"
    assert [each.data for each in read(channel)] == [b"a", b"d", b"a"]
    merge(channel)
    assert len(replica.requests[-1]) == 1
    replica.behave = lambda context: str(context.time_remaining())
    assert 0 < float(get(channel, timeout=500)) < 520  # gRPC rounds it up.

    del replica.requests[:]
    with refused("TOKEN_MISSING"):
        get(network.channel(address, pki.client_settings("viewer") | {"token": ""}))
    with refused("ROLE_NOT_ALLOWED"):
        merge(network.channel(address, pki.client_settings("viewer")))
    assert replica.requests == []


def test_an_error_comes_back_whole(network, pki, replica, start_gateway):
    def refuse(_context):
        raise errors.AbortedError("SOME_REASON", "As it was.", replica="two")

    replica.behave = refuse
    with pytest.raises(errors.AbortedError) as caught:
        get(network.channel(start_gateway(replica.address), pki.client_settings("viewer")))
    assert (caught.value.args, caught.value.metadata) == (("SOME_REASON", "As it was."), {"replica": "two"})


def test_streams_flow_until_they_are_cancelled_and_are_limited(network, pki, replica, start_gateway):
    ended = queue.Queue()

    def answer_and_wait(context):
        over = threading.Event()
        context.add_callback(over.set)
        context.add_callback(lambda: ended.put(True))
        yield "first"
        over.wait()

    replica.behave = answer_and_wait
    channel = network.channel(start_gateway(replica.address, max_calls=1, max_streams=1), pki.client_settings("viewer"))
    streams = [read(channel), read(channel)]
    assert [next(stream).data for stream in streams] == [b"first"] * 2
    with refused("OVERLOADED"):
        get(channel)
    for stream in streams:
        stream.cancel()
        assert ended.get(timeout=60)


def test_a_service_can_name_the_sandbox_replica(network, pki, replica, start_gateway):
    port = free_port()
    second = network.replica(**pki.service_settings(), listen=f"127.0.0.2:{port}")
    address = start_gateway(replica.address, sandbox_replica_address=f"127.0.0.{{replica}}:{port}")
    with Client(address, credentials=Credentials(**pki.client_settings("service"))) as client:
        stub = client.connection.stub(ResourceServiceStub, "2")
        assert stub.GetResource(GetResourceRequest()).resource.name == second.address
    assert get(network.channel(address, pki.client_settings("viewer"), ((REPLICA_KEY, "2"),))) == replica.address


def test_a_service_that_is_away_is_named(network, pki, start_gateway, quick_retries):
    with pytest.raises(errors.UnavailableError, match="The sandbox service cannot be reached") as caught:
        get(network.channel(start_gateway(f"127.0.0.1:{free_port()}"), pki.client_settings("viewer")))
    assert caught.value.code is grpc.StatusCode.UNAVAILABLE


def test_it_passes_nothing_on_to_a_socket_that_checks_no_token(start_gateway, tmp_path):
    with pytest.raises(errors.SettingsError, match=r"GATEWAY.*only on TCP"):
        start_gateway(f"unix:{tmp_path}/socket")
