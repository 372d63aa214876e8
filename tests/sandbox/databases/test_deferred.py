"""A table with deferred checks to come can be altered, and its constraints stay as they were."""

import pytest

from tests.sandbox.databases.support import only_postgresql

DEFERRED = "DEFERRABLE INITIALLY DEFERRED"


@pytest.fixture
def plan(user_db, new_plan):
    user_db.do(
        f"""CREATE TABLE parts (item integer REFERENCES items {DEFERRED},
                                spare integer CONSTRAINT spare REFERENCES items DEFERRABLE);
        CREATE TABLE events (item integer REFERENCES items {DEFERRED})"""
    )
    return new_plan()


def test_an_insert_and_then_a_change_to_the_table(user_db, plan):
    plan.run("INSERT INTO events VALUES (9)", "INSERT INTO parts VALUES (1, 1)", "ALTER TABLE parts ADD COLUMN a text")
    plan.run("INSERT INTO parts (item) VALUES (2); CREATE INDEX by_item ON parts (item); ALTER TABLE parts DROP a")
    plan.restart()
    assert "foreign key" in plan.fails("INSERT INTO parts VALUES (1, 8)").lower()
    plan.run("INSERT INTO parts VALUES (8, 1)", "INSERT INTO items (id) VALUES (9)")
    assert "foreign key" in plan.conflict().reason
    plan.run("INSERT INTO items (id) VALUES (8)")
    plan.apply()
    assert user_db.rows("SELECT item FROM parts ORDER BY 1") == [(1,), (2,), (8,)]


@only_postgresql
@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM items WHERE id = 3; ALTER TABLE items ALTER stock TYPE bigint",
        "INSERT INTO parts VALUES (1); INSERT INTO events VALUES (1); TRUNCATE items CASCADE",
        "INSERT INTO parts VALUES (1); DROP TABLE parts",
        "INSERT INTO parts VALUES (1); DO $$ BEGIN ALTER TABLE parts ADD a int; END $$",
        f"ALTER TABLE items ADD UNIQUE (name) {DEFERRED}; UPDATE items SET name = CASE id WHEN 1 THEN 'nut' "
        "WHEN 2 THEN 'bolt' END; ALTER TABLE items ADD a int",
    ],
)
def test_other_commands_that_pending_checks_would_stop(plan, script):
    plan.run(script)
    plan.apply()


@only_postgresql
@pytest.mark.parametrize("named", ["ALL", "public.spare, parts_item_fkey"])
def test_the_modes_that_the_plan_has_set_are_kept(plan, named):
    start = plan.checkpoint()
    altering = "INSERT INTO parts VALUES (1, 1); ALTER TABLE parts ADD a int"
    plan.run(f"SET CONSTRAINTS {named} DEFERRED", altering, "INSERT INTO parts VALUES (8, 8)")
    plan.restore(start)
    plan.run(f"SET CONSTRAINTS {named} DEFERRED", "SET CONSTRAINTS parts_item_fkey IMMEDIATE", altering)
    assert "parts_item_fkey" in plan.fails("INSERT INTO parts VALUES (8, 1)")


@only_postgresql
def test_what_cannot_be_checked_first_fails_with_the_reason(plan):
    block = "DO $$ BEGIN INSERT INTO parts VALUES (1); ALTER TABLE parts ADD a int; END $$"
    plan.run("INSERT INTO parts VALUES (1)")
    assert "Run `SET CONSTRAINTS ALL IMMEDIATE` between" in plan.fails(block)
    plan.run("INSERT INTO parts VALUES (8)")
    assert "constraints of parts must hold before it can run" in plan.fails("ALTER TABLE parts ADD a int")
    plan.run("INSERT INTO items (id) VALUES (8)", "ALTER TABLE parts ADD a int")


@only_postgresql
def test_what_a_deferred_trigger_writes_on_the_way_is_reviewed(user_db, plan):
    user_db.do(
        """CREATE TABLE log (id int); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
          $$ BEGIN INSERT INTO log VALUES (NEW.item); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER note AFTER INSERT ON parts INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()"""
    )
    plan.run("INSERT INTO parts VALUES (1)")
    assert plan.changed("ALTER TABLE parts ALTER spare TYPE bigint") == {"log": [(None, ("1",))]}
    assert "log: 1 row inserted" in plan.run("BEGIN; INSERT INTO parts VALUES (2); COMMIT")
    plan.apply()
    assert user_db.rows("SELECT * FROM log") == [(1,), (2,)]
