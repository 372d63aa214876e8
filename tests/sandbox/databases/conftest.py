import pytest

from tests.sandbox.databases.support import Plan, Real


@pytest.fixture
def real(new_database_url, tmp_path):
    (tmp_path / "home").mkdir(exist_ok=True)
    database = Real(new_database_url("user"))
    database.do(
        """CREATE TABLE items (id integer PRIMARY KEY, name text, stock integer);
        INSERT INTO items VALUES (1, 'bolt', 10), (2, 'nut', 0), (3, 'gear', 5)"""
    )
    return database


@pytest.fixture
def new_plan(real, tmp_path):
    plans = []

    def make(**options):
        plans.append(Plan(real, tmp_path / f"sandbox-{len(plans)}", **options))
        return plans[-1]

    yield make
    for plan in plans:
        plan.sandbox.close()


@pytest.fixture
def plan(new_plan):
    return new_plan()
