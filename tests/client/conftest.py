import pytest

from takeback_client import Client
from tests.support.cli import make_app, point_at
from tests.support.daemon import Daemon
from tests.support.shared_stack import running_stack


@pytest.fixture(scope="module")
def service_names():
    """The services that a module's tests need. An empty list means all four."""
    return []


@pytest.fixture(scope="module")
def shared_stack(tmp_path_factory, service_names):
    with running_stack(tmp_path_factory.mktemp("home"), *service_names) as stack:
        yield stack


@pytest.fixture
def client(request, monkeypatch, service_names):
    """A client of services that the module's tests share, or of the test's own if it also uses `stack`."""
    if "stack" in request.fixturenames:
        point_at(request.getfixturevalue("stack").start(*service_names), monkeypatch)
    else:
        point_at(request.getfixturevalue("shared_stack"), monkeypatch)
    with Client() as takeback:
        yield takeback


@pytest.fixture
def folder(tmp_path):
    return make_app(tmp_path / "app", repository=False)


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path / "home") as real:
        yield real
