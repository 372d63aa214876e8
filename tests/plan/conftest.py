import pytest

from tests.support.plans import PlanApi
from tests.support.stack import Stack

IMPATIENT = {"outage_seconds": 0, "drain_seconds": 0}


@pytest.fixture(scope="package")
def shared_stack(tmp_path_factory):
    home = tmp_path_factory.mktemp("plan-home")
    services = Stack(home, lambda name: f"sqlite:///{home}/{name}.db")
    yield services.start()
    services.close()


@pytest.fixture
def api(shared_stack, tmp_path):
    """On services that many tests share. A test that stops one, or changes what is global, takes its own."""
    return PlanApi(shared_stack, tmp_path)


@pytest.fixture
def own_api(stack, tmp_path):
    stack.settings["plan"].update(IMPATIENT)
    return PlanApi(stack.start(), tmp_path)


@pytest.fixture
def api_on_each_database(stack_on_each_database, tmp_path):
    stack_on_each_database.settings["plan"].update(IMPATIENT)
    return PlanApi(stack_on_each_database.start(), tmp_path)


@pytest.fixture
def live(api):
    plans = []

    def opened(**more):
        plans.append(api.run(live=True, **more))
        return plans[-1]

    yield opened
    for plan in plans:
        if not plan.standing.endswith("applied"):
            plan.cancel()
