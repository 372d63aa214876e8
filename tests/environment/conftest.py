from contextlib import closing

import pytest

from tests.support.homes import Home
from tests.support.plans import PlanApi
from tests.support.stack import Stack


@pytest.fixture(scope="package")
def shared_stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("services")
    with closing(Stack(folder, lambda name: f"sqlite:///{folder}/{name}.db")) as services:
        yield services.start()


@pytest.fixture
def home(shared_stack, tmp_path):
    with closing(Home(PlanApi(shared_stack, tmp_path), tmp_path / "me")) as made:
        yield made
