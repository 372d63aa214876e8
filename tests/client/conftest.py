import pytest

from takeback_client import Client
from tests.support.cli import make_app, point_at
from tests.support.daemon import Daemon


@pytest.fixture
def client(stack, monkeypatch):
    """A client of services that the test has yet to start."""
    point_at(stack, monkeypatch)
    with Client() as takeback:
        yield takeback


@pytest.fixture
def folder(tmp_path):
    return make_app(tmp_path / "app", repository=False)


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path / "home") as real:
        yield real
