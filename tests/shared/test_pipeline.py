"""Statements that travel to PostgreSQL together."""

from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa

from takeback_shared.db import postgresql
from takeback_shared.db.database import Database, Key
from takeback_shared.db.pipeline import Pipeline
from takeback_shared.db.prepared import Prepared
from tests.sandbox.support import record_calls
from tests.support.plans import PlanApi
from tests.support.stack import Stack

metadata = sa.MetaData()
things = sa.Table("things", metadata, sa.Column("id", Key, primary_key=True), sa.Column("data", sa.LargeBinary))
INSERT = Prepared(things.insert())
COUNT = sa.select(sa.func.count().label("rows")).select_from(things)
PID = Prepared(sa.select(sa.func.pg_backend_pid().label("pid")))


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def database(url):
    with closing(Database(url)) as database:
        with database.write() as connection:
            metadata.create_all(connection)
        yield database


def count(database):
    with database.read() as connection:
        return connection.scalar(COUNT)


def test_a_transaction_of_writes_is_one_round_trip_however_much_it_sends(database, monkeypatch):
    trips = record_calls(monkeypatch, Pipeline, "send")
    with database.write() as connection:
        INSERT.run_each(connection, [{"id": str(number), "data": bytes(4000)} for number in range(5000)])
    assert (len(trips), count(database)) == (1, 5000)


def test_a_statement_of_either_kind_sees_the_writes_before_it(database):
    with database.write() as connection:
        INSERT.run(connection, {"id": "a"})
        assert connection.scalar(COUNT) == 1
        INSERT.run(connection, {"id": "b"})
        assert Prepared(COUNT).first(connection, {}).rows == 2
        assert count(database) == 0


@pytest.mark.parametrize("has_sent", [False, True])
def test_nothing_of_a_failed_transaction_goes_with_the_next(database, has_sent):
    def fail():
        with database.write() as connection:
            INSERT.run(connection, {"id": "a"})
            if has_sent:
                Prepared(COUNT).first(connection, {})
            INSERT.run(connection, {"id": "b"})
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    with database.write() as connection:
        INSERT.run(connection, {"id": "c"})
    assert count(database) == 1


def test_a_statement_that_the_server_cannot_prepare_leaves_the_connection_usable(database):
    with database.read() as connection:
        pid = PID.first(connection, {})
        with pytest.raises(sa.exc.ProgrammingError, match="nowhere"):
            Prepared(sa.text("DELETE FROM nowhere")).count(connection, {})
        assert PID.first(connection, {}) == pid


@pytest.mark.parametrize("ping_after", [0, 3600])
def test_a_connection_that_the_server_has_closed_is_replaced_unnoticed(database, url, monkeypatch, ping_after):
    monkeypatch.setattr(postgresql, "_PING_AFTER_SECONDS", ping_after)
    with database.read() as connection:
        lost = PID.first(connection, {}).pid
    with psycopg.connect(url) as other:
        other.execute("SELECT pg_terminate_backend(%s, 30000)", [lost])
    with database.read() as connection:
        assert PID.first(connection, {}).pid != lost


def test_a_small_decision_needs_few_round_trips(postgres, tmp_path, monkeypatch):
    with closing(Stack(tmp_path / "home", lambda _name: postgres.new_database())) as stack:
        rule = {"name": "keep", "protect": {"globs": ["LICENSE"]}}
        plan = PlanApi(stack.start(), tmp_path).run(files={"a": ""}, invariants=[rule])
        plan.step("echo 1 > a")
        trips = record_calls(monkeypatch, Pipeline, "send")
        plan.step("echo 2 > a")
        assert 0 < len(trips) < 40  # With room for the lease's renewals.
