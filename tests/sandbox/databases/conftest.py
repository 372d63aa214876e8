import pytest

from tests.sandbox.databases.support import Plan, UserDatabase
from tests.support.plans import eventually


@pytest.fixture(scope="session")
def reused_url(postgres):
    """Emptying one database is quicker than creating another."""
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def user_db(request, tmp_path):
    if request.param == "sqlite":
        database = UserDatabase(f"sqlite:///{tmp_path}/user.db")
    else:
        database = UserDatabase(request.getfixturevalue("reused_url"))
        eventually(lambda: not database.sessions())
        database.do(
            "DROP SCHEMA IF EXISTS app, public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC"
        )
    database.do(
        """CREATE TABLE items (id integer PRIMARY KEY, name text, stock integer);
        INSERT INTO items VALUES (1, 'bolt', 10), (2, 'nut', 0), (3, 'gear', 5)"""
    )
    return database


@pytest.fixture
def new_plan(user_db, tmp_path):
    plans = []

    def make(**options):
        plans.append(Plan(user_db, tmp_path / f"sandbox-{len(plans)}", **options))
        return plans[-1]

    yield make
    for plan in plans:
        plan.sandbox.close()


@pytest.fixture
def plan(new_plan):
    return new_plan()
