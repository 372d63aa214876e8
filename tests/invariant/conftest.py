import pytest

from takeback.invariant.v1.invariant_pb2_grpc import InvariantServiceStub
from takeback.invariant.v1.verdict_pb2_grpc import VerdictServiceStub
from takeback_shared.rpc import retries
from tests.support.shared_stack import running_stack


@pytest.fixture(scope="package")
def invariant_only_stack(tmp_path_factory):
    """The invariant service with no peer running, shared by the tests that store no rule."""
    with running_stack(tmp_path_factory.mktemp("invariant"), "invariant") as stack:
        yield stack


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(retries, "PAUSE_SECONDS", (0.001,) * len(retries.PAUSE_SECONDS))


@pytest.fixture
def invariants(invariant_only_stack):
    return invariant_only_stack.stub(InvariantServiceStub)


@pytest.fixture
def verdicts(invariant_only_stack):
    return invariant_only_stack.stub(VerdictServiceStub)
