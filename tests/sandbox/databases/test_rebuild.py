"""SQLite's own recipe for changing a table: foreign keys off, a new table, copy, drop, rename."""

import pytest

from tests.sandbox.databases.support import only_sqlite

pytestmark = only_sqlite


@pytest.fixture
def plan(user_db, new_plan):
    user_db.do(
        """CREATE TABLE parts (item integer REFERENCES items ON DELETE CASCADE);
        INSERT INTO parts VALUES (1), (2), (99)"""  # The last was broken before the plan.
    )
    return new_plan()


def rebuild(plan, condition="true"):
    plan.run(
        "CREATE TABLE new_items (id integer PRIMARY KEY, name text NOT NULL)",
        f"INSERT INTO new_items SELECT id, name FROM items WHERE {condition}",
        "DROP TABLE items",
        "ALTER TABLE new_items RENAME TO items",
    )


@pytest.mark.parametrize(
    "off", ["PRAGMA foreign_keys=OFF", "pragma main.Foreign_Keys('no')", "PRAGMA foreign_keys = 0"]
)
def test_the_recipe_keeps_the_children(user_db, plan, off):
    assert plan.effect(off).notes == ["changed foreign_keys from 1 to 0"]
    rebuild(plan)
    assert "(1 row)" in plan.run("PRAGMA foreign_key_check")
    assert plan.effect("PRAGMA foreign_keys=ON").notes == ["changed foreign_keys from 0 to 1"]
    plan.restart()
    assert plan.changed("DELETE FROM items WHERE id = 2")["parts"] == [(("2",), None)]
    plan.apply()
    assert user_db.rows("SELECT * FROM parts") == [(1,), (99,)]
    assert user_db.rows("SELECT * FROM items") == [(1, "bolt"), (3, "gear")]


def test_a_rebuild_that_orphans_a_row_is_not_applied(user_db, plan):
    plan.run("PRAGMA foreign_keys=OFF")
    rebuild(plan, "id <> 2")
    plan.run("DELETE FROM parts WHERE item = 99", "PRAGMA foreign_keys=ON")
    assert "a row of parts refers to none in items" in plan.conflict().reason
    assert len(user_db.rows("SELECT stock FROM items")) == 3


def test_a_child_added_meanwhile_is_checked_too(user_db, plan):
    plan.run("PRAGMA foreign_keys=OFF")
    rebuild(plan, "id <> 3")
    user_db.do("INSERT INTO parts VALUES (3)")
    assert "a row of parts refers to none in items" in plan.conflict().reason


def test_a_rebuild_that_loses_the_parent_key_is_not_applied(plan):
    plan.run("PRAGMA foreign_keys=OFF", "CREATE TABLE keyless AS SELECT * FROM items", "DROP TABLE items")
    plan.run("ALTER TABLE keyless RENAME TO items")
    assert "foreign key mismatch" in plan.conflict().reason


def test_a_table_with_a_view_is_rebuilt_under_legacy_alter_table(user_db, plan):
    plan.run("CREATE VIEW names AS SELECT name FROM items", "PRAGMA foreign_keys=OFF", "PRAGMA legacy_alter_table=ON")
    rebuild(plan)
    plan.apply()
    assert user_db.rows("SELECT count(*) FROM names") == [(3,)]


def test_a_rollback_or_a_check_leaves_foreign_keys_on(plan):
    plan.run("UPDATE items SET stock = 1")
    strict = plan.checkpoint()
    plan.run("PRAGMA foreign_keys=OFF", "INSERT INTO parts VALUES (8)")
    assert plan.rows("PRAGMA foreign_keys") == [("0",)]
    plan.restore(strict)
    plan.rows("PRAGMA foreign_keys=OFF")
    assert "FOREIGN KEY" in plan.fails("INSERT INTO parts VALUES (8)")


def test_foreign_keys_stay_on_while_a_deferred_one_is_violated(plan):
    plan.run("PRAGMA defer_foreign_keys=ON", "INSERT INTO parts VALUES (8)")
    assert "Fix that first" in plan.fails("PRAGMA foreign_keys=OFF")


def test_a_table_with_autoincrement_a_default_time_and_a_trigger_is_rebuilt(user_db, new_plan):
    columns = "id integer PRIMARY KEY AUTOINCREMENT, made <NOW>, parent integer REFERENCES t ON DELETE CASCADE"
    trigger = "CREATE TRIGGER counted AFTER INSERT ON t BEGIN UPDATE items SET stock = stock + 1; END"
    user_db.do(f"CREATE TABLE t ({columns}); INSERT INTO t (parent) VALUES (NULL), (1); {trigger}")
    before = user_db.rows("SELECT * FROM t")
    plan = new_plan()
    plan.run("PRAGMA foreign_keys=OFF", f"CREATE TABLE new_t ({columns}, CHECK (id > 0))")
    plan.run("INSERT INTO new_t SELECT * FROM t", "DROP TABLE t", "ALTER TABLE new_t RENAME TO t", trigger)
    plan.apply()
    assert user_db.rows("SELECT * FROM t") == before
