"""Plan replicas hear of the changes that they wait for, and of no others."""

import time
from contextlib import ExitStack, closing

import psycopg
import pytest
import sqlalchemy as sa

from takeback_plan.domain.change_kinds import ChangeKind
from takeback_plan.runtime.notifier import PlanNotifier
from takeback_shared.db.database import Database
from tests.support.plans import PlanApi, eventually
from tests.support.stack import Stack

FOLLOWERS = """
SELECT count(*) FROM pg_locks JOIN pg_database ON database = oid
WHERE locktype = 'advisory' AND mode = 'ShareLock' AND datname = current_database()
"""


class Replicas:
    """This one listens, and the other changes the plan."""

    def __init__(self, database):
        self.database = database
        self.here = PlanNotifier(database)
        self.there = PlanNotifier(database)

    def announce(self, kind):
        with self.database.write() as connection:
            self.there.announce(connection, "plan", kind)

    def followers(self):
        with self.database.read() as connection:
            return connection.scalar(sa.text(FOLLOWERS))


@pytest.fixture
def replicas(postgres):
    with closing(Database(postgres.new_database())) as database:
        both = Replicas(database)
        with both.here.listening():
            yield both


def test_decisions_that_no_other_replica_follows_notify_nobody(postgres, tmp_path):
    with ExitStack() as cleanup:
        stack = cleanup.enter_context(closing(Stack(tmp_path / "home", lambda _name: postgres.new_database())))
        plan = PlanApi(stack.start(), tmp_path).run(files={"a": ""})
        database = cleanup.enter_context(closing(Database(stack.database_url("plan"))))
        eventually(lambda: Replicas(database).followers() == 0)
        spy = cleanup.enter_context(psycopg.connect(stack.database_url("plan"), autocommit=True))
        spy.execute(f'LISTEN takeback_plans; LISTEN "takeback_plan_{plan.id}"')
        for number in range(3):
            plan.step(f"echo {number} > a")
        spy.execute("NOTIFY takeback_plans, 'test last changed'")
        assert [each.payload for each in spy.notifies(timeout=30, stop_after=1)] == ["test last changed"]


def test_a_waiter_follows_its_plan_for_as_long_as_it_waits(replicas):
    with replicas.here.waiting("plan", every_change=False) as woken:
        assert replicas.followers() == 0
        assert woken.wait(30), "it is told to look again once it follows"
        woken.clear()
        replicas.announce(ChangeKind.SETTLED)
        assert woken.wait(30)
        assert replicas.followers() == 1
    eventually(lambda: replicas.followers() == 0)


def test_following_begins_only_after_a_change_that_notified_nobody_is_committed(replicas):
    with replicas.here.waiting("plan", every_change=True) as woken:
        with replicas.database.write() as connection:
            replicas.there.announce(connection, "plan", ChangeKind.CHANGED)
            connection.execute(sa.select(1))
            assert not woken.wait(0.1)
        assert woken.wait(30)


def test_a_waiter_turns_to_the_other_replicas_when_the_worker_here_has_gone(replicas):
    replicas.here.worker_began("plan")
    with replicas.here.waiting("plan", every_change=False) as woken:
        assert not woken.wait(0.1)
        assert replicas.followers() == 0
        replicas.here.worker_ended("plan")
        assert woken.wait(30)
        woken.clear()
        assert woken.wait(30)
        assert replicas.followers() == 1


@pytest.mark.slow
def test_replicas_hear_of_each_other_again_after_their_connection_is_cut(replicas):
    listener = "FROM pg_stat_activity WHERE query LIKE 'LISTEN%' AND datname = current_database()"

    def heard():
        replicas.announce(ChangeKind.QUEUED)
        return replicas.here.work_due.wait(0.05)

    eventually(heard)
    with replicas.database.read() as connection:
        assert connection.scalar(sa.text(f"SELECT pg_terminate_backend(pid, 10000) {listener}"))
    time.sleep(0.1)  # For notices that were on their way.
    replicas.here.work_due.clear()
    eventually(heard)
