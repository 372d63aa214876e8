import pytest

from takeback_shared.auth import reloading_file
from takeback_shared.rpc import health, retries
from tests.shared.scripted import Network
from tests.support.pki import Pki


@pytest.fixture
def network(monkeypatch):
    monkeypatch.setattr(reloading_file, "RECHECK_SECONDS", 0)
    monkeypatch.setattr(health, "RECHECK_SECONDS", 0.01)
    with Network() as made:
        yield made


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(retries, "PAUSE_SECONDS", (0.001,) * len(retries.PAUSE_SECONDS))


@pytest.fixture
def pki(tmp_path):
    return Pki(tmp_path / "pki")
