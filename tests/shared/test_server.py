import errno
import threading
from contextlib import closing

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given
from hypothesis import strategies as st

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback.sandbox.v1 import resource_pb2_grpc as rpc
from takeback_shared import errors
from takeback_shared.auth.credentials import Credentials
from takeback_shared.call_metadata import USER_KEY
from takeback_shared.paths import path_from_text, path_in_message, path_to_text
from takeback_shared.rpc.channels import connect
from takeback_shared.rpc.server import serving
from takeback_shared.rpc.servicer import caller, servicer
from takeback_shared.settings import ServiceSettings
from takeback_shared.telemetry.providers import Telemetry


@servicer
class Scripted(rpc.ResourceServiceServicer):
    def GetResource(self, request, context):
        return pb.GetResourceResponse(resource=pb.Resource(name=self.behave(context)))

    CreateResource = ListResources = DeleteResource = GetResource


@pytest.fixture
def served(tmp_path):
    scripted = Scripted()
    settings = ServiceSettings.load(
        listen="127.0.0.1:0", database_url="", data_dir=tmp_path, max_calls=1, insecure=True
    )
    with (
        serving(settings, Telemetry("test"), [scripted]) as address,
        closing(
            connect("test", address, ((USER_KEY, "Zoë".encode()),), credentials=Credentials(insecure=True))
        ) as channel,
    ):
        yield scripted, channel


def get(channel):
    return rpc.ResourceServiceStub(channel).GetResource(pb.GetResourceRequest()).resource.name


def test_a_handler_knows_its_caller(served):
    scripted, channel = served
    scripted.behave = caller
    assert get(channel) == "Zoë"


@pytest.mark.parametrize(
    ("raised", "kind", "reason", "ending"),
    [
        (errors.NotFoundError("GONE", "Look elsewhere."), errors.NotFoundError, "GONE", "Look elsewhere."),
        (errors.AbortedError("LONG", "語" * 9000 + " Do this."), errors.AbortedError, "LONG", "Do this."),
        (OSError(errno.ENOSPC, "full"), errors.ResourceExhaustedError, "DISK_FULL", "try again."),
        (KeyError("a secret"), errors.InternalError, "INTERNAL", "(KeyError). The service's log has the details."),
    ],
)
def test_an_exception_reaches_the_caller_as_its_kind(served, raised, kind, reason, ending):
    scripted, channel = served

    def fail(_context):
        raise raised

    scripted.behave = fail
    with pytest.raises(kind) as caught:
        get(channel)
    assert caught.value.reason == reason
    assert str(caught.value).endswith(ending)


def test_a_full_server_refuses_calls_and_still_answers_health_checks(served):
    scripted, channel = served
    entered = threading.Event()
    leave = threading.Event()

    def hold(_context):
        entered.set()
        leave.wait()
        return ""

    scripted.behave = hold
    busy = threading.Thread(target=get, args=[channel])
    busy.start()
    entered.wait()
    try:
        with pytest.raises(errors.ResourceExhaustedError):
            get(channel)
        request = health_pb2.HealthCheckRequest(service="takeback.sandbox.v1.ResourceService")
        assert health_pb2_grpc.HealthStub(channel).Check(request).status == health_pb2.HealthCheckResponse.SERVING
    finally:
        leave.set()
        busy.join()


def test_a_service_that_is_down_is_named(tmp_path, quick_retries):
    with closing(connect("sandbox", f"unix:{tmp_path}/s")) as channel, pytest.raises(errors.UnavailableError) as caught:
        get(channel)
    assert caught.value.code is grpc.StatusCode.UNAVAILABLE
    assert caught.value.metadata == {"service": "sandbox"}


def test_a_wrong_setting_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("TAKEBACK_MAX_CALLS", "many")
    with pytest.raises(errors.InvalidArgumentError, match="TAKEBACK_MAX_CALLS"):
        ServiceSettings.load(listen="", database_url="", data_dir="/")


@given(st.lists(st.sampled_from([b"\\", b"x", b"ff", b"\xff", b"\n", "語".encode(), b"\xe8"])).map(b"".join))
def test_a_paths_text_form_is_reversible(path):
    assert path_from_text(path_to_text(path)) == path
    assert path_from_text(path_in_message(path)) == path
