import pytest

from takeback_shared.rpc.peers import Peers
from tests.checkpoint.driver import Services


@pytest.fixture
def services(stack, tmp_path):
    return Services(stack.start("sandbox", "checkpoint"), tmp_path)


@pytest.fixture
def services_on_each_database(stack_on_each_database, tmp_path):
    return Services(stack_on_each_database.start("sandbox", "checkpoint"), tmp_path)


class Tap:
    """Watches the checkpoint service's real calls to the sandbox service, and lets a test act between them."""

    def __init__(self):
        self.calls = []
        self.paths_read = []
        self._after = {}

    def after_next(self, method, action):
        self._after[method] = action

    def clear(self):
        self.calls.clear()
        self.paths_read.clear()

    def wrap(self, stub):
        tap = self

        class Tapped:
            def __getattr__(self, method):
                def call(request, **options):
                    tap.calls.append(method)
                    tap.paths_read += request.paths if method == "ReadFiles" else []
                    action = tap._after.pop(method, lambda: None)
                    response = getattr(stub, method)(request, **options)
                    action()
                    return response

                return call

        return Tapped()


@pytest.fixture
def tap(monkeypatch):
    tap, real = Tap(), Peers.sandbox
    monkeypatch.setattr(Peers, "sandbox", lambda *arguments: tap.wrap(real(*arguments)))
    return tap
