"""PostgreSQL's planner never learns of rows that a plan has not committed, unless the step allows it."""

import pytest

from takeback.type.v1.statement_pb2 import REPLAY_AT_APPLY
from tests.sandbox.databases.support import only_postgresql

pytestmark = only_postgresql


@pytest.fixture
def plan(user_db, new_plan):
    user_db.do(
        """CREATE TABLE big WITH (autovacuum_enabled = off) AS SELECT generate_series(1, 1000) AS n;
        CREATE INDEX old ON big (n); ANALYZE big"""
    )
    plan = new_plan()
    plan.run("DELETE FROM big WHERE n > 1")
    return plan


def estimate(user_db):
    return user_db.rows("SELECT reltuples FROM pg_class WHERE relname = 'big'")[0][0]


def test_analyze_is_a_side_effect(user_db, plan):
    plan.run("CREATE FUNCTION tidy() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'ANALYZE big'; END $$")
    for sql in ("ANALYZE big", "analyse", "ANALYZE (VERBOSE) big (n)", "DO 'BEGIN ANALYZE big; END'", "SELECT tidy()"):
        assert "no rollback undoes ANALYZE's change to the row estimates" in plan.raises("SQL_REFUSED", sql)
    assert estimate(user_db) == 1000
    entry = plan.effect("ANALYZE big", network=True)
    assert entry.side_effects == ["ANALYZE's change to the row estimates"]
    assert entry.replay == REPLAY_AT_APPLY
    plan.apply()
    assert estimate(user_db) == 1


def test_the_word_analyze_is_no_side_effect_elsewhere(plan):
    plan.run("EXPLAIN ANALYZE SELECT 1", "EXPLAIN (ANALYZE, COSTS off) SELECT 1")
    plan.run("DO $$ BEGIN UPDATE items SET name = 'analyze'; END $$")
    plan.run("CREATE TABLE mine AS SELECT 1 AS n")
    assert not plan.effect("ANALYZE VERBOSE public.mine (n)").side_effects
    plan.raises("SQL_REFUSED", "ANALYZE mine, big")


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE INDEX ON big (n)",
        "ALTER TABLE big ADD UNIQUE (n)",
        "REINDEX INDEX old",
        "DO $$ BEGIN CREATE INDEX ON big (n); END $$",
    ],
)
def test_building_an_index_leaves_the_real_estimate_until_apply(user_db, plan, sql):
    plan.run(sql)
    plan.restart()
    assert estimate(user_db) == 1000
    plan.apply()
    assert user_db.rows("SELECT reltuples, reloptions FROM pg_class WHERE relname = 'big'") == [
        (1, ["autovacuum_enabled=off"])
    ]


def test_a_table_with_deferred_checks_can_still_be_mentioned(user_db, plan):
    user_db.do("CREATE TABLE parts (item int REFERENCES items DEFERRABLE INITIALLY DEFERRED)")
    plan.restart()
    plan.run("INSERT INTO parts VALUES (1)", "ALTER TABLE big ADD COLUMN parts int")
    plan.apply()


def test_apply_shows_an_event_trigger_only_the_reviewed_commands(user_db, plan):
    plan.restart()
    user_db.do(
        """CREATE TABLE audit (tag text); CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql
        AS $$ BEGIN INSERT INTO public.audit VALUES (tg_tag); END $$;
        CREATE EVENT TRIGGER noting ON ddl_command_end WHEN TAG IN ('ALTER TABLE', 'CREATE INDEX')
        EXECUTE FUNCTION note()"""
    )
    plan.run("CREATE INDEX ON big (n)")
    plan.apply()
    assert user_db.rows("SELECT tag FROM audit") == [("CREATE INDEX",)]
