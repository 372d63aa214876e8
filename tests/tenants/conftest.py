import pytest

from tests.tenants.teams import Installation


@pytest.fixture(scope="package")
def installation(tmp_path_factory):
    """Tests share it, so each uses namespaces of its own."""
    stack = Installation(tmp_path_factory.mktemp("tenants")).start()
    yield stack
    stack.close()
