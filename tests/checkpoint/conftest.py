from functools import partial

import pytest

from takeback_shared.rpc import retries
from takeback_shared.rpc.peers import Peers
from tests.checkpoint.driver import CheckpointApi
from tests.support.shared_stack import running_stack


@pytest.fixture(scope="package")
def shared_stack(tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("checkpoint") / "home", "sandbox", "checkpoint") as stack:
        yield stack


@pytest.fixture
def shared_services(shared_stack, tmp_path):
    """For a test that restarts nothing, and does not mind what else the store holds."""
    services = CheckpointApi(shared_stack, tmp_path)
    yield services
    services.close_workspaces()


@pytest.fixture
def services(stack, tmp_path):
    return CheckpointApi(stack.start("sandbox", "checkpoint"), tmp_path)


@pytest.fixture
def services_on_each_database(stack_on_each_database, tmp_path):
    return CheckpointApi(stack_on_each_database.start("sandbox", "checkpoint"), tmp_path)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(retries, "PAUSE_SECONDS", (0.001,) * len(retries.PAUSE_SECONDS))


class SandboxSpy:
    """Watches the checkpoint service's real calls to the sandbox service, and lets a test act between them."""

    def __init__(self):
        self.calls = []
        self.paths_read = []
        self._actions = {}

    def after_next(self, method, action):
        self._actions[method] = action

    def clear(self):
        self.calls.clear()
        self.paths_read.clear()

    def call(self, stub, method, request, **options):
        self.calls.append(method)
        if method == "ReadFiles":
            self.paths_read += request.paths
        action = self._actions.pop(method, None)
        response = getattr(stub, method)(request, **options)
        if action:
            action()
        return response


class SpiedStub:
    def __init__(self, spy, stub):
        self._spy = spy
        self._stub = stub

    def __getattr__(self, method):
        return partial(self._spy.call, self._stub, method)


@pytest.fixture
def spy(monkeypatch):
    spy = SandboxSpy()
    real = Peers.sandbox
    monkeypatch.setattr(Peers, "sandbox", lambda *arguments: SpiedStub(spy, real(*arguments)))
    return spy
