from contextlib import ExitStack, closing

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc_testing._server._servicer_context import ServicerContext

from takeback.invariant.v1 import invariant_pb2 as pb
from takeback.invariant.v1 import verdict_pb2
from takeback_invariant import app
from takeback_shared.rpc.paging import encode_token
from takeback_shared.telemetry.providers import Telemetry
from tests.invariant.builders import check_request, effective_rule, project, rule, rule_from_a_newer_release
from tests.support.servicers import server_of

Code = grpc.StatusCode
SERVICES = [
    pb.DESCRIPTOR.services_by_name["InvariantService"],
    verdict_pb2.DESCRIPTOR.services_by_name["VerdictService"],
]
METHODS = {method.input_type: method for service in SERVICES for method in service.methods}


@pytest.fixture(scope="module")
def invoke(tmp_path_factory):
    home = tmp_path_factory.mktemp("statuses")
    settings = app.Settings.load(
        listen="",
        database_url=f"sqlite:///{home}/invariant.db",
        data_dir=home,
        checkpoint_address=f"unix:{home}/checkpoint",
        sandbox_address=f"unix:{home}/sandbox",
    )
    with ExitStack() as stack:
        servicers = app.servicers(settings, stack.enter_context(closing(Telemetry("invariant"))), stack)
        server = server_of(dict(zip(SERVICES, servicers, strict=True)))

        def call(request):
            return server.invoke_unary_unary(METHODS[request.DESCRIPTOR], (), request, None).termination()

        for owner in ("web", "site"):
            request = pb.CreateInvariantRequest(request_id=owner, invariant=rule(text=owner, project=owner))
            assert call(request)[2] is Code.OK
        yield call


@pytest.mark.parametrize(
    ("code", "reason", "message"),
    [
        (Code.ALREADY_EXISTS, "INVARIANT_EXISTS", pb.CreateInvariantRequest(invariant=rule(text="t", project="web"))),
        (Code.INVALID_ARGUMENT, "INVALID_INVARIANT", pb.CreateInvariantRequest(invariant=rule(protect=["["]))),
        (Code.INVALID_ARGUMENT, "INVALID_NAME", pb.CreateInvariantRequest()),
        (Code.INVALID_ARGUMENT, "REQUEST_ID_REUSED", pb.DeleteInvariantRequest(request_id="web", name="keep")),
        (Code.NOT_FOUND, "INVARIANT_NOT_FOUND", pb.GetInvariantRequest(name="keep")),
        (Code.INVALID_ARGUMENT, "INVALID_NAME", pb.GetInvariantRequest(name="keep", project="\0")),
        (Code.NOT_FOUND, "INVARIANT_NOT_FOUND", pb.DeleteInvariantRequest(name="other", project="web")),
        (Code.INVALID_ARGUMENT, "INVALID_PAGE_SIZE", pb.ListInvariantsRequest(page_size=-1)),
        (Code.INVALID_ARGUMENT, "INVALID_PAGE_TOKEN", pb.ListInvariantsRequest(page_token=encode_token(7))),
        (Code.INVALID_ARGUMENT, "INVALID_PAGE_TOKEN", pb.ListInvariantsRequest(page_token=encode_token("a \0"))),
        (Code.INVALID_ARGUMENT, "INVALID_SCOPE", pb.ValidateInvariantsRequest(scope=pb.SCOPE_GLOBAL)),
        (Code.INVALID_ARGUMENT, "INVALID_PROJECTS", pb.ResolveInvariantsRequest()),
        (
            Code.INVALID_ARGUMENT,
            "INVALID_PROJECTS",
            pb.ResolveInvariantsRequest(projects=[{"name": "web", "resources": [{"name": "app"}]}]),
        ),
        (
            Code.FAILED_PRECONDITION,
            "INVARIANT_CONFLICT",
            pb.ResolveInvariantsRequest(projects=[project("web", "app"), project("site", "docs")]),
        ),
        (
            Code.FAILED_PRECONDITION,
            "INVARIANT_RESOURCE_MISSING",
            pb.ResolveInvariantsRequest(projects=[project("web", "app")], plan_invariants=[rule(sql="SELECT 1")]),
        ),
        (Code.INVALID_ARGUMENT, "INVALID_CHECK", check_request([], time=0)),
        (Code.INVALID_ARGUMENT, "INVALID_CHECK", check_request([], plan_id="")),
        (Code.INVALID_ARGUMENT, "INVALID_CHECK", check_request([], to_checkpoint_id="")),
        (Code.INVALID_ARGUMENT, "INVALID_CHECK", check_request([effective_rule(protect=["a"], on=())])),
        (Code.INVALID_ARGUMENT, "INVALID_INVARIANT", check_request([{"invariant": rule_from_a_newer_release()}])),
        (Code.INVALID_ARGUMENT, "INVALID_LABEL", check_request([], decision_id="\0")),
        (Code.INVALID_ARGUMENT, "INVALID_LABEL", verdict_pb2.ListVerdictsRequest()),
        (
            Code.INVALID_ARGUMENT,
            "INVALID_PAGE_TOKEN",
            verdict_pb2.ListVerdictsRequest(plan_id="plan", page_token=encode_token(1 << 70)),
        ),
    ],
)
def test_a_failure_has_its_status_code_and_reason(invoke, monkeypatch, code, reason, message):
    # grpcio-testing drops a call's trailers when it aborts, so they are caught as they are set.
    trailers = {}
    monkeypatch.setattr(ServicerContext, "set_trailing_metadata", lambda _context, given: trailers.update(given))
    _, _, found, details = invoke(message)
    status = status_pb2.Status.FromString(trailers["grpc-status-details-bin"])
    info = error_details_pb2.ErrorInfo.FromString(status.details[0].value)
    assert found == code
    assert info.reason == reason
    assert details == status.message
