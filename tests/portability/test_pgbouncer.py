"""PgBouncer in transaction mode, before a plan's database and before the services' own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from takeback_client import Client
from takeback_plan.runtime.notifier import PlanNotifier
from takeback_shared.db.database import Database
from takeback_shared.errors import FailedPreconditionError
from tests.sandbox.databases.support import Plan, UserDatabase
from tests.support.cli import point_at
from tests.support.event_stream import check_late_commits
from tests.support.pgbouncer import PgBouncer
from tests.support.plans import PlanApi
from tests.support.sandboxes import make_folder
from tests.support.stack import SERVICES, Stack

SESSION = """
SELECT current_setting('search_path'), current_user, current_setting('work_mem'),
  current_setting('app.tenant', true), to_regclass('pg_temp.scratch'),
  (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_listening_channels()),
  (SELECT count(*) FROM pg_cursors WHERE is_holdable), (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')
"""


@pytest.fixture
def pooler(postgres):
    with closing(PgBouncer(postgres, pool_size=2)) as running:
        yield running


def in_every_session(url, query):
    """Open transactions hold one server connection each, so two of them see the whole pool."""
    with ExitStack() as stack:
        clients = [stack.enter_context(psycopg.connect(url)) for _ in range(2)]
        return {client.execute(query).fetchone() for client in clients}


@pytest.mark.parametrize("applied", [True, False])
def test_nothing_of_a_plans_session_reaches_the_poolers_other_clients(postgres, pooler, tmp_path, applied):
    real = UserDatabase(pooler.url(postgres.new_database()))
    real.do("CREATE SCHEMA app")
    before = in_every_session(real.url, SESSION)
    plan = Plan(real, tmp_path / "sandbox")
    plan.run(
        "SET search_path = app",
        "SELECT set_config('work_mem', '77MB', false)",
        "SET app.tenant = 4",
        "CREATE TEMP TABLE scratch (n int)",
        "DO $$ BEGIN EXECUTE 'PREPARE p AS SELECT 1'; LISTEN news; CREATE TABLE made (n int); END $$",
        "DO $$ BEGIN EXECUTE 'DECLARE c CURSOR WITH HOLD FOR SELECT 1'; INSERT INTO made VALUES (1); END $$",
        "SET ROLE pg_write_all_data",
    )
    plan.run("INSERT INTO made SELECT 2 FROM pg_try_advisory_lock_shared(1)", network=True)
    if applied:
        plan.apply()
        assert real.rows("SELECT n FROM app.made ORDER BY n") == [(1,), (2,)]
    plan.sandbox.close()
    assert in_every_session(real.url, SESSION) == before


def test_a_pool_of_one_is_named_as_the_obstacle_to_apply(postgres, tmp_path):
    with closing(PgBouncer(postgres, pool_size=1, query_wait_timeout=1)) as pooler:
        plan = Plan(UserDatabase(pooler.url(postgres.new_database())), tmp_path / "sandbox")
        plan.run("CREATE TABLE made (n int)")
        with pytest.raises(FailedPreconditionError, match="a pool of two or more"):
            plan.prepare()


def test_the_services_work_behind_it_under_repeatable_read(postgres, pooler, tmp_path, monkeypatch):
    def new_database_url(_name):
        url = postgres.new_database()
        UserDatabase(url).do(
            f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = 'repeatable read'"
        )
        return pooler.url(url)

    def work(name):
        folder = make_folder(tmp_path / name, {})
        client.resources.add(name, folder)
        client.projects.create(name, [name])
        plan = client.open_plan(name)
        for number in range(8):
            assert plan.shell(f"echo {number} >> log").ok
        plan.apply()
        return (folder / "log").read_text().split()

    with closing(Stack(tmp_path / "home", new_database_url)) as stack:
        point_at(stack.start(), monkeypatch)
        with Client() as client, ThreadPoolExecutor() as pool:
            assert list(pool.map(work, ["a", "b", "c"])) == [list("01234567")] * 3


def test_the_stream_of_events_skips_nothing_behind_it(postgres, pooler, tmp_path):
    direct = {name: postgres.new_database() for name in SERVICES}
    with closing(Stack(tmp_path / "home", lambda name: pooler.url(direct[name]))) as stack:
        check_late_commits(PlanApi(stack.start(), tmp_path), direct["plan"])


def test_a_plan_replica_behind_it_polls_instead_of_leaving_a_listener_in_the_pool(postgres, pooler):
    url = pooler.url(postgres.new_database())
    with closing(Database(url)) as database:
        notifier = PlanNotifier(database)
        with notifier.listening(), notifier.waiting("plan", every_change=False) as woken:
            assert woken.wait(30)
            assert in_every_session(url, "SELECT count(*) FROM pg_listening_channels()") == {(0,)}
