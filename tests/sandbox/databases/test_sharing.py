"""A plan shares its PostgreSQL database with other connections, and with a server that can fail."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from takeback_sandbox.databases import was_committed
from takeback_sandbox.databases.postgres import database
from takeback_shared.errors import TakebackError
from tests.sandbox.databases.support import UserDatabase, only_postgresql
from tests.support.plans import eventually

pytestmark = only_postgresql
STOCK = "SELECT stock FROM items WHERE id = 1"


def waits_for_a_lock(user_db):
    return user_db.rows("SELECT count(*) FROM pg_locks WHERE NOT granted") == [(1,)]


def test_it_holds_only_the_locks_that_its_statements_take(user_db, plan):
    user_db.do("CREATE TABLE other (a int); CREATE VIEW v AS SELECT * FROM other")
    plan.run("SELECT * FROM items FOR UPDATE")
    eventually(lambda: not user_db.sessions())
    plan.run("DELETE FROM items WHERE id = 1", "SELECT * FROM v", "LOCK TABLE other")
    (pid,) = user_db.sessions()
    held = user_db.rows(f"SELECT relation::regclass::text, mode FROM pg_locks WHERE pid = {pid} AND relation >= 16384")
    assert {table for table, _ in held} == {"items", "items_pkey"}
    assert {mode for _, mode in held} == {"RowExclusiveLock", "AccessShareLock"}
    limits = "SELECT count(*) FROM pg_settings WHERE name ~ '^(statement|lock|idle_in_transaction_session)_timeout'"
    assert plan.rows(f"{limits} AND setting <> '0'") == [("3",)]


def test_it_lets_go_when_idle_and_rebuilds_when_needed(user_db, new_plan):
    plan = new_plan(idle_seconds=0.3)
    plan.run("UPDATE items SET stock = 1 WHERE id = 1")
    eventually(lambda: not user_db.sessions())
    assert plan.rows(STOCK) == [("1",)]


def test_it_lets_go_for_another_connection_and_rolls_back_past_the_drift(user_db, plan):
    plan.run("DELETE FROM items WHERE id = 2")
    first = plan.checkpoint()
    plan.run("UPDATE items SET stock = 1 WHERE id = 1")
    second = plan.checkpoint()
    user_db.do("SET lock_timeout = '10s'; UPDATE items SET stock = 99 WHERE id = 1")
    assert "stock is '99', not '10'" in plan.raises("REPLAY_CONFLICT", STOCK)
    plan.restore(first)
    assert plan.rows("SELECT stock FROM items ORDER BY id") == [("99",), ("5",)]
    plan.restore(second)
    plan.raises("REPLAY_CONFLICT", STOCK)


@pytest.mark.slow
def test_two_plans_that_lock_in_opposite_orders_both_finish(user_db, new_plan):
    def work(plan, keys):
        for key in keys:
            plan.run(f"UPDATE items SET stock = stock + 1 WHERE id = {key}")
        return plan.rows("SELECT sum(stock) FROM items")

    with ThreadPoolExecutor() as threads:
        sums = list(threads.map(work, [new_plan(), new_plan()], [[1, 2, 1], [2, 1, 2]]))
    assert sums == [[("18",)], [("18",)]]


def test_a_statement_meets_rows_and_tables_newer_than_the_transaction(user_db, plan):
    plan.run("DELETE FROM items WHERE id = 2")
    user_db.do("UPDATE items SET stock = 20 WHERE id = 1")
    assert plan.changed("UPDATE items SET stock = stock + 1 WHERE id = 1") == {
        "items": [(("1", "bolt", "20"), ("1", "bolt", "21"))]
    }
    user_db.do("CREATE TABLE newer (a int)")
    assert plan.changed("INSERT INTO newer VALUES (1)") == {"newer": [(None, ("1",))]}


def test_a_lock_that_another_connection_keeps_fails_the_statement(user_db, new_plan):
    plan = new_plan(lock_seconds=0.1)
    plan.run("DELETE FROM items WHERE id = 1")
    with user_db.connect() as other:
        other.execute("BEGIN; DELETE FROM items")
        assert "lock timeout" in plan.fails("DELETE FROM items")
        assert "lock timeout" in plan.conflict().reason
        other.execute("ROLLBACK")
    plan.apply()
    assert user_db.rows("SELECT count(*) FROM items") == [(2,)]


def test_a_row_that_arrives_while_apply_waits_is_not_emptied_unseen(user_db, plan):
    plan.run("GRANT SELECT ON items TO PUBLIC", "ALTER TABLE items RENAME TO old", "TRUNCATE old")
    with user_db.connect() as other, ThreadPoolExecutor() as threads:
        other.execute("BEGIN; INSERT INTO items VALUES (4, 'late', 0)")
        applying = threads.submit(plan.conflict)
        eventually(lambda: waits_for_a_lock(user_db))
        other.execute("COMMIT")
        assert "would now change 4 rows" in applying.result().reason


def test_apply_tries_again_after_a_concurrent_update(user_db, plan):
    plan.run("DELETE FROM items WHERE id = 1")
    with user_db.connect() as other, ThreadPoolExecutor() as threads:
        other.execute("BEGIN; UPDATE items SET stock = stock")
        applying = threads.submit(plan.apply)
        eventually(lambda: waits_for_a_lock(user_db))
        other.execute("COMMIT")
        applying.result()
    assert user_db.rows(STOCK) == []


@pytest.mark.slow
def test_code_that_ignores_the_timeout_is_ended(user_db, plan):
    plan.run("UPDATE items SET stock = 1 WHERE id = 1")
    stubborn = "DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(9); EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$"
    assert "ran out of time" in plan.fails(stubborn, timeout=0.1)
    eventually(lambda: not user_db.sessions())
    assert plan.rows(STOCK) == [("1",)]


def test_savepoints_are_bounded(user_db, new_plan):
    plan = new_plan(savepoints=4)
    plan.run(*["UPDATE items SET stock = stock + 1 WHERE id = 1", "SELECT 1"] * 12)
    (pid,) = user_db.sessions()
    assert user_db.rows(f"SELECT count(*) FROM pg_locks WHERE pid = {pid} AND locktype = 'transactionid'") <= [(5,)]
    assert plan.rows(STOCK) == [("22",)]


def test_a_lost_connection_costs_a_replay_and_never_half_a_commit(user_db, plan):
    def cut():
        user_db.do(f"SELECT pg_terminate_backend({user_db.sessions()[0]}, 5000)")

    plan.run("UPDATE items SET stock = 1 WHERE id = 1")
    cut()
    plan.run("UPDATE items SET stock = stock + 1 WHERE id = 1")
    pending = plan.prepare()
    eventually(lambda: len(user_db.sessions()) == 1)
    cut()
    with pytest.raises(TakebackError, match="did not confirm"):
        pending.commit()
    assert not was_committed(user_db.url, pending.commit_proof)
    # As after a power cut: the server still thinks that the client is there.
    abandoned = plan.prepare()
    assert not was_committed(user_db.url, abandoned.commit_proof)
    abandoned.abort()
    assert not was_committed(user_db.url, str(2**40 + 7))
    plan.apply()
    assert user_db.rows(STOCK) == [(2,)]


def test_a_rollback_needs_no_server(user_db, postgres, plan):
    plan.run("DELETE FROM items")
    name = user_db.url.rpartition("/")[2]
    admin = UserDatabase(postgres.url("postgres"))
    admin.do(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    try:
        plan.restart()
        plan.raises("RESOURCE_UNREACHABLE", STOCK)
        plan.restore({})
    finally:
        admin.do(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert plan.rows(STOCK) == [("10",)]


def test_a_role_needs_only_the_rights_of_its_own_statements(user_db, new_plan):
    role = f"app_{secrets.token_hex(4)}"
    user_db.do(
        f"""CREATE ROLE {role} LOGIN; REVOKE TEMP ON DATABASE {user_db.url.rpartition("/")[2]} FROM PUBLIC;
        CREATE TABLE inbox (a int); CREATE TABLE mine (a int); ALTER TABLE mine ENABLE ROW LEVEL SECURITY;
        CREATE POLICY positive ON mine USING (a > 0) WITH CHECK (true);
        GRANT SELECT, UPDATE ON items TO {role}; GRANT INSERT ON inbox TO {role}; GRANT ALL ON mine TO {role}"""
    )
    plan = new_plan(url=user_db.url.replace("postgres@", f"{role}:secret@"))
    assert plan.changed("UPDATE items SET stock = 1 WHERE id = 1") == {
        "items": [(("1", "bolt", "10"), ("1", "bolt", "1"))]
    }
    assert plan.effect("INSERT INTO inbox VALUES (1)").notes == [
        "changed 1 row of public.inbox, not all visible to this role"
    ]
    entry = plan.effect("INSERT INTO mine VALUES (1), (-1)")
    assert len(entry.tables[0].rows) == 1
    assert len(entry.notes) == 1
    assert "permission denied" in plan.fails("DELETE FROM items")
    pending = plan.prepare()
    pending.commit()
    assert was_committed(user_db.url.replace("postgres@", f"{role}@"), pending.commit_proof)
    assert user_db.rows("SELECT count(*) FROM inbox, mine") == [(2,)]
    assert not any(b"secret" in data for data in plan.files.values())


def test_a_statement_with_a_side_effect_is_not_tried_again(user_db, plan):
    user_db.do("CREATE SEQUENCE s")
    plan.run("DELETE FROM items WHERE id = 2")
    user_db.do("UPDATE items SET stock = 20 WHERE id = 1")
    counting = "UPDATE items SET stock = (SELECT setval('s', last_value + 1) FROM s) WHERE id = 1"
    assert "concurrent update" in plan.fails(counting, network=True)
    assert user_db.rows("SELECT last_value FROM s") == [(2,)]


def test_apply_gives_up_on_a_table_that_it_must_lock_first(user_db, new_plan):
    plan = new_plan(lock_seconds=0.1)
    plan.run("DROP TABLE items")
    plan.restart()
    with user_db.connect() as other:
        other.execute("BEGIN; SELECT * FROM items")
        assert "lock timeout" in plan.conflict().reason
    eventually(lambda: not user_db.sessions())


def test_a_transaction_that_the_server_has_not_ended_is_in_doubt(user_db, plan, monkeypatch):
    monkeypatch.setattr(database, "_SETTLE_SECONDS", 0)
    plan.run("DELETE FROM items")
    pending = plan.prepare()
    with pytest.raises(TakebackError, match=r"Cannot tell yet .* in progress"):
        was_committed(user_db.url, pending.commit_proof)
    pending.commit()
    assert was_committed(user_db.url, pending.commit_proof)
