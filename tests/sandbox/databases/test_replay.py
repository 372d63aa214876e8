"""Apply does to the real database what was reviewed, or nothing."""

from contextlib import closing

import apsw
import pytest

from takeback_sandbox.databases.generated_values import is_fresh
from tests.sandbox.databases.support import assigned, only_postgresql, only_sqlite
from tests.support.plans import refused

SHOP = """
CREATE TABLE users (id <SERIAL>, name text, token <UUID>, made <NOW>);
CREATE TABLE orders (id <SERIAL>, buyer integer REFERENCES users ON DELETE CASCADE, amount integer);
CREATE TABLE log (user_id integer, line text)
"""


@pytest.mark.parametrize(
    ("drift", "reason"),
    [
        ("UPDATE items SET stock = 5 - stock WHERE id > 1", "would now change other rows of"),
        ("UPDATE items SET name = 'washer' WHERE id = 2", "name is 'washer', not 'nut'"),
        ("UPDATE items SET stock = 0", "would now change 3 rows of"),
        ("DELETE FROM items", "would now change 0 rows of"),
        ("ALTER TABLE items ADD COLUMN more text", "which now has other columns"),
        ("DROP TABLE items", "now fails: "),
    ],
)
def test_a_statement_that_would_do_something_else_is_a_conflict(user_db, plan, drift, reason):
    plan.run("CREATE TABLE first (a integer)", "UPDATE items SET name = 'sold out' WHERE stock = 0")
    user_db.do(drift)
    conflict = plan.conflict()
    assert conflict.path == b"00000002.json"
    assert reason in conflict.reason
    assert "first" not in user_db.objects()


def test_an_upsert_that_would_now_take_the_other_branch_is_a_conflict(user_db, new_plan):
    inserting = new_plan()
    updating = new_plan()
    upsert = "INSERT INTO items VALUES ({}, 'nut', 7) ON CONFLICT (id) DO UPDATE SET stock = 7"
    inserting.run(upsert.format(4))
    updating.run(upsert.format(2))
    user_db.do("UPDATE items SET id = 4 WHERE id = 2")
    assert "would now update a row of" in inserting.conflict().reason
    assert "would now insert a row of" in updating.conflict().reason


def test_other_changes_to_the_database_are_kept(user_db, plan):
    plan.run("UPDATE items SET stock = 1 WHERE id = 1")
    user_db.do("UPDATE items SET stock = 2 WHERE id = 2; INSERT INTO items VALUES (4, 'new', 4)")
    plan.apply()
    assert user_db.rows("SELECT stock FROM items ORDER BY id") == [(1,), (2,), (5,), (4,)]


def test_a_schema_change_that_would_differ_is_a_conflict(user_db, new_plan):
    creating = new_plan()
    dropping = new_plan()
    creating.run("CREATE TABLE IF NOT EXISTS t AS SELECT * FROM items WHERE id = 0")
    user_db.do("ALTER TABLE items ADD COLUMN more text")
    assert "would now also have added column" in creating.conflict().reason
    dropping.run("CREATE TABLE IF NOT EXISTS t (a integer)")
    user_db.do("CREATE TABLE t (b integer)")
    assert "would no longer have" in dropping.conflict().reason


def test_after_a_conflict_the_statement_runs_again_on_present_data(user_db, plan):
    start = plan.checkpoint()
    plan.run("DELETE FROM items WHERE stock = 0")
    user_db.do("UPDATE items SET stock = 0 WHERE id = 3")
    plan.conflict()
    assert "statement 1 (`DELETE FROM items" in plan.raises("REPLAY_CONFLICT", "SELECT 1")
    user_db.do("UPDATE items SET stock = 5 WHERE id = 3")
    assert plan.rows("SELECT count(*) FROM items") == [("2",)]
    user_db.do("UPDATE items SET stock = 0 WHERE id = 3")
    plan.conflict()
    plan.restore(start)
    plan.run("DELETE FROM items WHERE stock = 0")
    plan.apply()
    assert user_db.rows("SELECT id FROM items") == [(1,)]


def test_generated_values_are_marked_and_followed_through_rebuilds_and_apply(user_db, new_plan):
    user_db.do(SHOP)
    plan = new_plan()
    user = plan.effect("INSERT INTO users (name) VALUES ('ada'), ('bo')")
    assert assigned(user) == {"users.id", "users.token", "users.made"}
    plan.restart()
    order = plan.effect("INSERT INTO orders (buyer, amount) SELECT id, 1 FROM users WHERE name = 'bo'")
    assert assigned(order) == {"orders.id", "orders.buyer"}
    assert order.tables[0].rows[0].new_row.cells[1].text == user.tables[0].rows[1].new_row.cells[0].text
    plan.restart()
    logged = plan.effect("INSERT INTO log SELECT id, 'user ' || id || ' has ' || token FROM users WHERE name = 'ada'")
    assert assigned(logged) == {"log.user_id", "log.line"}
    plan.run("UPDATE users SET name = 'Ada' WHERE name = 'ada'", "UPDATE orders SET amount = 2 WHERE amount = 1")
    plan.run("ALTER TABLE log RENAME TO history", "UPDATE history SET line = line || '!'")
    user_db.do("INSERT INTO users (name) VALUES ('other'); INSERT INTO orders (amount) VALUES (9)")
    plan.apply()
    assert user_db.rows("SELECT name, amount FROM users JOIN orders ON buyer = users.id") == [("bo", 2)]
    assert user_db.rows("SELECT name FROM users JOIN history ON line = 'user ' || id || ' has ' || token || '!'") == [
        ("Ada",)
    ]
    assert user_db.rows("SELECT count(*) FROM users") == [(3,)]


def test_a_key_that_the_statement_generates_itself_is_assigned_at_apply(user_db, plan):
    plan.run("CREATE TABLE t (id text PRIMARY KEY, name text)")
    call = "gen_random_uuid()" if user_db.is_postgresql else "hex(randomblob(16))"
    assert assigned(plan.effect(f"INSERT INTO t VALUES ({call}, 'a')")) == {"t.id"}
    plan.run("UPDATE t SET name = 'b'")
    plan.apply()
    assert user_db.rows("SELECT name FROM t") == [("b",)]


def test_values_that_the_statement_gives_are_not_marked(user_db, new_plan):
    user_db.do(SHOP)
    plan = new_plan()
    assert assigned(plan.effect("INSERT INTO orders (id, amount) SELECT max(id), 1 FROM items")) == set()
    assert assigned(plan.effect("INSERT INTO orders VALUES (50, NULL, 1)")) <= {"orders.id"}
    user_db.do("INSERT INTO items VALUES (4, 'new', 0)")
    assert "id is '4', not '3'" in plan.conflict().reason


def test_a_number_that_only_looks_like_a_generated_key_must_not_differ(user_db, new_plan):
    user_db.do(f"{SHOP}; UPDATE items SET stock = 1 WHERE id = 1")
    plan = new_plan()
    plan.run("INSERT INTO users (name) VALUES ('ada')")
    assert (
        assigned(plan.effect("INSERT INTO orders (id, amount) SELECT 7, stock FROM items WHERE name = 'bolt'")) == set()
    )
    # The user's key moves from 1 to 2, and so does the stock.
    user_db.do(
        "UPDATE items SET stock = 2 WHERE id = 1"
        + "; INSERT INTO users (name) VALUES ('x')" * (not user_db.is_postgresql)
    )
    assert "amount is '2', not '1'" in plan.conflict().reason


def test_a_generated_key_written_as_a_literal_never_lands_on_another_row(user_db, new_plan):
    user_db.do(SHOP)
    plan = new_plan()
    plan.run("INSERT INTO users (name) VALUES ('ada')")
    plan.run("ALTER TABLE users RENAME TO people")
    renamed = plan.checkpoint()
    plan.run("INSERT INTO people (name) VALUES ('taken back')")
    plan.restore(renamed)
    assert "1 is a generated key" in plan.run("INSERT INTO orders (buyer, amount) VALUES (1, 5)")
    user_db.do("INSERT INTO users (id, name) VALUES (1, 'someone else')")
    assert f"buyer is '1', not '{2 + user_db.is_postgresql}'; look a generated key up" in plan.conflict().reason


def test_the_clock_and_chance_are_assigned_at_apply(user_db, new_plan):
    user_db.do("CREATE TABLE t (id integer PRIMARY KEY, seen timestamp, luck text); INSERT INTO t (id) VALUES (1)")
    plan = new_plan()
    assert assigned(plan.effect("UPDATE t SET seen = CURRENT_TIMESTAMP")) == {"t.seen"}
    (again,) = plan.effect("UPDATE t SET seen = CURRENT_TIMESTAMP").tables[0].rows
    assert is_fresh(again.new_row.cells[1])
    assert "t.luck" in assigned(plan.effect("UPDATE t SET luck = random()"))
    plan.apply()
    assert user_db.rows("SELECT count(seen), count(luck) FROM t") == [(1, 1)]


def test_a_deferred_foreign_key_is_checked_before_the_commit(user_db, plan):
    plan.run(
        "CREATE TABLE parts (item integer REFERENCES items DEFERRABLE INITIALLY DEFERRED)",
        "INSERT INTO parts VALUES (8)",
    )
    conflict = plan.conflict()
    assert conflict.path == b""
    assert "foreign key" in conflict.reason
    assert "parts" in conflict.reason
    plan.run("INSERT INTO items VALUES (8, 'late', 0)")
    plan.apply()
    assert user_db.rows("SELECT * FROM parts") == [(8,)]


@only_postgresql
def test_generated_values_are_followed_inside_one_statement(user_db, plan):
    user_db.do(
        f"""{SHOP}; ALTER TABLE orders ADD code text GENERATED ALWAYS AS (md5(id::text)) STORED, ADD root_id int;
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
          $$ BEGIN INSERT INTO log VALUES (NEW.id, to_json(NEW)); RETURN NULL; END $$;
        CREATE TRIGGER note AFTER INSERT ON users FOR EACH ROW EXECUTE FUNCTION note();
        CREATE FUNCTION root() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.root_id = NEW.id; RETURN NEW; END $$;
        CREATE TRIGGER root BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION root()"""
    )
    entry = plan.effect(
        """WITH made AS (INSERT INTO users (name) SELECT 'u' || i FROM generate_series(1, 50) i RETURNING id)
        INSERT INTO orders (buyer, amount) SELECT id, 3 FROM made"""
    )
    assert {"orders.buyer", "orders.code", "orders.root_id", "log.user_id", "log.line"} < assigned(entry)
    assert "orders.amount" not in assigned(entry)
    plan.run("DELETE FROM users WHERE name = 'u7'")
    plan.apply()
    assert user_db.rows("SELECT count(*), min(buyer) FROM orders") == [(49, 51)]


@only_postgresql
def test_defaults_are_marked_however_the_row_is_inserted(user_db, plan):
    plan.run("CREATE TABLE t (name text, id int GENERATED ALWAYS AS IDENTITY, token <UUID>)")
    for sql in (
        "INSERT INTO t VALUES ('short')",
        "INSERT INTO t DEFAULT VALUES",
        "MERGE INTO t USING (SELECT 3) s ON false WHEN NOT MATCHED THEN INSERT (name) VALUES ('merged')",
    ):
        assert assigned(plan.effect(sql)) == {"t.id", "t.token"}
    plan.run("UPDATE t SET name = 'same'")
    plan.apply()
    assert user_db.rows("SELECT count(DISTINCT token) FROM t WHERE name = 'same'") == [(3,)]


@only_postgresql
def test_rows_can_be_updated_after_a_new_column_has_filled_them(user_db, plan):
    plan.run("ALTER TABLE items ADD token <UUID>, ADD made <NOW>", "UPDATE items SET stock = 0")
    plan.run("UPDATE items SET token = DEFAULT WHERE id = 1")
    plan.apply()
    assert user_db.rows("SELECT count(DISTINCT token), sum(stock) FROM items") == [(3, 0)]


@only_postgresql
def test_rows_that_a_deferred_trigger_writes_must_be_reviewed(user_db, plan):
    user_db.do(
        """CREATE TABLE log (id int); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
          $$ BEGIN INSERT INTO log VALUES (OLD.id); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER note AFTER DELETE ON items INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()"""
    )
    plan.run("DELETE FROM items WHERE id = 1")
    assert "Add the step `SET CONSTRAINTS ALL IMMEDIATE`" in plan.conflict().reason
    assert plan.changed("SET CONSTRAINTS ALL IMMEDIATE") == {"log": [(None, ("1",))]}
    plan.apply()
    assert user_db.rows("SELECT * FROM log") == [(1,)]


@only_sqlite
def test_sqlites_own_bookkeeping_is_no_conflict(user_db, new_plan):
    user_db.do("CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO t DEFAULT VALUES")
    plan = new_plan()
    plan.run("ALTER TABLE t RENAME TO u", "DROP TABLE items")
    user_db.do("INSERT INTO t DEFAULT VALUES; ANALYZE")
    plan.apply()
    assert user_db.rows("SELECT * FROM u") == [(1,), (2,)]


@only_sqlite
def test_deferring_foreign_keys_is_rolled_back_with_its_statement(plan):
    plan.run("CREATE TABLE parts (item integer REFERENCES items)")
    strict = plan.checkpoint()
    plan.run("PRAGMA defer_foreign_keys = ON", "INSERT INTO parts VALUES (8)", "SELECT 1")
    assert "foreign key" in plan.conflict().reason
    plan.run("SELECT 1")
    plan.restore(strict)
    assert "FOREIGN KEY" in plan.fails("INSERT INTO parts VALUES (8)")


def test_a_statement_that_changed_nothing_must_change_nothing_at_apply(user_db, new_plan):
    statements = [
        "UPDATE items SET stock = 1 WHERE id = 4",
        "WITH late AS (SELECT 4 AS id) DELETE FROM items WHERE id IN (SELECT id FROM late)",
        "INSERT INTO items VALUES (3, 'gear', 5) ON CONFLICT DO NOTHING",
        "DROP TABLE IF EXISTS late",
        "SELECT purge()" if user_db.is_postgresql else "PRAGMA user_version = 0",
    ]
    if user_db.is_postgresql:
        user_db.do("CREATE FUNCTION purge() RETURNS void LANGUAGE sql AS 'DELETE FROM items WHERE id = 4'")
    plans = [new_plan() for _ in statements]
    assert plans[0].run(statements[0]) == "Nothing changed.\n"
    plans[0].apply()
    for plan, sql in zip(plans[1:], statements[1:], strict=True):
        assert not plan.effect(sql).tables
    user_db.do("UPDATE items SET id = 4 WHERE id = 3; CREATE TABLE late (a integer)")
    user_db.do("SELECT 1" if user_db.is_postgresql else "PRAGMA user_version = 1")
    assert "would now change 1 row of" in plans[0].conflict().reason
    assert all("would now" in plan.conflict().reason for plan in plans[1:])


def test_a_generated_value_that_is_no_longer_generated_is_a_conflict(user_db, new_plan):
    user_db.do("CREATE TABLE t (name text, token <UUID>)")
    plan = new_plan()
    plan.run("INSERT INTO t (name) VALUES ('a')")
    plan.restart()
    user_db.do("DROP TABLE t; CREATE TABLE t (name text, token text)")
    assert "token is NULL" in plan.conflict().reason


@only_sqlite
def test_apply_gives_up_on_a_file_that_another_program_is_writing_to(user_db, new_plan):
    plan = new_plan(lock_seconds=0.05)
    plan.run("DELETE FROM items")
    with closing(apsw.Connection(user_db.url.removeprefix("sqlite:///"))) as other:
        other.execute("BEGIN IMMEDIATE")
        with refused("RESOURCE_BUSY"):
            plan.apply()
    plan.apply()
    assert user_db.rows("SELECT * FROM items") == []
