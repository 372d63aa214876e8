"""While a statement runs, the plan lets go of earlier statements' locks that another connection waits for."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from takeback_sandbox.databases import contention, replay
from tests.sandbox.databases.support import only_postgresql
from tests.support.plans import eventually

pytestmark = only_postgresql
ALTER = "ALTER TABLE b ADD COLUMN more int"
# It lasts for as long as the test holds the gate.
SLOW = "pg_advisory_xact_lock_shared(7)::text"


@pytest.fixture
def plan(user_db, new_plan):
    user_db.do("CREATE TABLE b (id int PRIMARY KEY, n int); INSERT INTO b VALUES (1, 0)")
    return new_plan(lock_seconds=30)


def is_at_the_gate(user_db):
    return bool(user_db.rows("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))


@contextmanager
def held_up(user_db, work, *arguments):
    """Has the work stand at the gate until the block ends."""
    with ThreadPoolExecutor(1) as threads, user_db.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(7)")
        running = threads.submit(work, *arguments)
        eventually(lambda: is_at_the_gate(user_db))
        yield running


def use_b(user_db, sql="SELECT * FROM b"):
    """Gets through, and after that finds b free although the plan is at the gate again."""
    user_db.do(f"SET lock_timeout = '30s'; {sql}")
    eventually(lambda: is_at_the_gate(user_db))
    user_db.do("BEGIN; LOCK TABLE b NOWAIT; ROLLBACK")


def test_a_slow_query_on_another_table(user_db, plan):
    plan.run("SET lock_timeout = '1min'", ALTER, "COMMENT ON COLUMN b.more IS 'new'", "DELETE FROM items WHERE id = 1")
    with held_up(user_db, plan.rows, f"SELECT count(*), max({SLOW}) FROM items") as running:
        use_b(user_db)
    assert running.result() == [("2", "")]
    assert plan.rows("SELECT more FROM b") == [(None,)]


def test_a_slow_statement_in_the_same_script_and_in_a_replay(user_db, plan):
    with held_up(user_db, plan.run, f"BEGIN; {ALTER}; UPDATE items SET name = {SLOW}; COMMIT") as running:
        use_b(user_db)
    assert "items: 3 rows updated" in running.result()
    with held_up(user_db, plan.run, "DELETE FROM items WHERE name = '' AND id = 1") as running:
        use_b(user_db)
    assert "items: 1 row deleted" in running.result()
    # The slow statement is the one to leave out here, so the gate can stay shut.
    with held_up(user_db, plan.run, "UPDATE b SET more = 1") as running:
        user_db.do("SET lock_timeout = '30s'; SELECT * FROM b")
        assert "b: 1 row updated" in running.result()
    plan.apply()
    assert user_db.rows("SELECT more, count(name) FROM b, items GROUP BY 1") == [(1, 2)]


def test_a_lock_on_a_row(user_db, plan):
    plan.run("UPDATE b SET n = 1")
    with held_up(user_db, plan.run, f"SELECT {SLOW}") as running:
        use_b(user_db, "UPDATE b SET id = 1")
    assert "(1 row)" in running.result()


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        ("INSERT INTO b VALUES (2, 0)", f"INSERT INTO child VALUES (2, {SLOW})", "child: 1 row inserted"),
        ("DELETE FROM b", f"INSERT INTO child VALUES (1, {SLOW})", "violates foreign key"),
        ("UPDATE b SET n = 5", f"SELECT {SLOW}, hidden()", "| 5"),
    ],
)
def test_a_statement_never_runs_without_one_that_it_depends_on(user_db, plan, earlier, later, expected):
    user_db.do(
        """CREATE TABLE child (id int REFERENCES b, note text); CREATE FUNCTION hidden() RETURNS int LANGUAGE plpgsql
        AS $$ DECLARE found int; BEGIN EXECUTE 'SELECT n FROM ' || chr(98) INTO found; RETURN found; END $$"""
    )
    plan.run(earlier)
    with held_up(user_db, plan.attempt, later) as running:
        use_b(user_db, "BEGIN; LOCK TABLE b; ROLLBACK")
    assert expected in running.result().output.decode()


def test_a_change_keeps_the_locks_that_it_needs_and_says_so(user_db, plan, monkeypatch):
    answers = []
    should_let_go = contention.Contention.should_let_go

    def noting(self, waiting):
        answers.append(should_let_go(self, waiting))
        return answers[-1]

    monkeypatch.setattr(contention.Contention, "should_let_go", noting)
    with (
        ThreadPoolExecutor(1) as threads,
        held_up(user_db, plan.run, f"{ALTER}; UPDATE b SET more = length({SLOW})") as running,
    ):
        threads.submit(user_db.rows, "SELECT * FROM b")
        eventually(lambda: answers)
    assert not any(answers)
    assert "another connection had to wait" in running.result()


def test_a_query_that_needs_the_lock_gives_way(user_db, plan, monkeypatch):
    monkeypatch.setattr(contention, "_QUERY_SECONDS", 0)
    monkeypatch.setattr(replay, "_PAUSES", ())
    plan.run(ALTER)
    with held_up(user_db, plan.fails, f"SELECT {SLOW} FROM b") as running:
        user_db.do("SET lock_timeout = '30s'; SELECT * FROM b")
    assert "the strategy `rehearsal`" in running.result()


def test_without_a_second_connection_the_step_says_that_it_could_not_watch(user_db, new_plan):
    user_db.do("DROP ROLE IF EXISTS single; CREATE ROLE single LOGIN; GRANT ALL ON items TO single")
    plan = new_plan(url=user_db.url.replace("postgres@", "single@"))
    plan.run("DELETE FROM items")
    user_db.do("ALTER ROLE single NOLOGIN")
    assert "could not see whether others waited" in plan.run("SELECT pg_sleep(0.5)")
