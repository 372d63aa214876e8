import socket
from contextlib import closing

import pytest

from tests.agents.model import Model
from tests.agents.user import User


@pytest.fixture
def user(agent, tmp_path):
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "The real agents must have no route out. Run these tests with `make test-agents`."
    with Model() as model, closing(User(tmp_path, agent, model)) as made:
        yield made
