import pytest

from takeback.invariant.v1.invariant_pb2_grpc import InvariantServiceStub
from takeback.invariant.v1.verdict_pb2_grpc import VerdictServiceStub
from tests.support.stack import Stack


@pytest.fixture(scope="package")
def alone(tmp_path_factory):
    """The invariant service with no peer running, shared by the tests that store no rule."""
    home = tmp_path_factory.mktemp("invariant")
    services = Stack(home, lambda name: f"sqlite:///{home}/{name}.db").start("invariant")
    yield services
    services.close()


@pytest.fixture
def invariants(alone):
    return alone.stub(InvariantServiceStub)


@pytest.fixture
def verdicts(alone):
    return alone.stub(VerdictServiceStub)
