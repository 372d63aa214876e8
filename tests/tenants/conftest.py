import pytest

from tests.tenants.teams import Installation


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """A module's tests share it, so each uses namespaces of its own.

    It must not outlast the teams that a module's fixtures add: a worker that comes back to the module adds them again.
    """
    stack = Installation(tmp_path_factory.mktemp("tenants")).start()
    yield stack
    stack.close()
