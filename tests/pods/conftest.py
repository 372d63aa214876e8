import pytest

from tests.pods.backing import Backing
from tests.pods.node import Node


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    return Node(tmp_path_factory.mktemp("kubernetes") / "node").start("takeback:0.1.0", "takeback:checkout")


@pytest.fixture(scope="session")
def backing(tmp_path_factory, node):
    with Backing(tmp_path_factory.mktemp("backing")) as servers:
        yield servers
