"""Values that go with a column, and rows that go with a table, are counted. New ones are a conflict."""

import threading

import pytest

from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback_sandbox.databases.statement_log import encode
from takeback_sandbox.entries import FILE, Change, ConflictError, Entry
from takeback_shared.contracts.statements import count_rows
from tests.sandbox.databases.support import only_postgresql
from tests.support.plans import eventually


def counted(entry):
    return {change.column: change.value_count for change in entry.columns}


def test_a_dropped_column_counts_its_values(user_db, new_plan):
    user_db.do("UPDATE items SET name = NULL WHERE id > 1")
    plan = new_plan()
    output = plan.run('ALTER TABLE items DROP COLUMN "name"')
    assert "items.name: 1 value lost, such as 'bolt'\n" in output
    assert counted(plan.effect("alter table ITEMS drop STOCK;")) == {"stock": 3}
    user_db.do("INSERT INTO items (id) VALUES (4)")
    plan.apply()
    assert user_db.rows("SELECT * FROM items ORDER BY 1") == [(1,), (2,), (3,), (4,)]


def test_filling_an_empty_column_before_its_drop_is_applied_is_a_conflict(user_db, new_plan):
    user_db.do("ALTER TABLE items ADD COLUMN note text")
    plan = new_plan()
    assert "items.note: 0 values lost\n" in plan.run("ALTER TABLE items DROP COLUMN note")
    user_db.do("UPDATE items SET note = 'keep me' WHERE id = 2")
    assert "would now lose 1 value of" in plan.conflict().reason
    assert user_db.rows("SELECT note FROM items WHERE id = 2") == [("keep me",)]


def test_another_value_in_a_dropped_column_is_a_conflict(user_db, plan):
    plan.run("ALTER TABLE items DROP COLUMN name")
    user_db.do("UPDATE items SET name = 'washer' WHERE id = 2")
    assert "would now lose other values of" in plan.conflict().reason


def test_values_that_the_plan_itself_made_do_not_conflict(user_db, new_plan):
    user_db.do("CREATE TABLE t (id <SERIAL>, token <UUID>, n integer); INSERT INTO t (n) VALUES (1)")
    plan = new_plan()
    plan.run("INSERT INTO t (n) VALUES (2)", "ALTER TABLE t DROP COLUMN token")
    plan.run("ALTER TABLE items ADD COLUMN spare integer DEFAULT 1", "ALTER TABLE items DROP COLUMN spare")
    user_db.do("INSERT INTO items (id) VALUES (4)")
    plan.apply()
    assert user_db.rows("SELECT n FROM t ORDER BY 1") == [(1,), (2,)]


def test_a_real_column_that_takes_the_name_of_an_added_one_is_still_compared(user_db, plan):
    plan.run("ALTER TABLE items ADD COLUMN x text", "ALTER TABLE items DROP COLUMN x")
    plan.run("ALTER TABLE items RENAME COLUMN name TO x", "ALTER TABLE items DROP COLUMN x")
    user_db.do("UPDATE items SET name = 'washer' WHERE id = 2")
    assert "would now lose other values of" in plan.conflict().reason


def test_a_generated_column_loses_nothing(user_db, new_plan):
    user_db.do("CREATE TABLE t (n int, twice int GENERATED ALWAYS AS (n * 2) STORED); INSERT INTO t (n) VALUES (1)")
    assert not new_plan().effect("ALTER TABLE t DROP COLUMN twice").columns


def add_index_and_trigger(user_db):
    user_db.do("CREATE TABLE notes (text text); CREATE INDEX by_text ON notes (text)")
    if user_db.is_postgresql:
        action = "FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"
    else:
        action = "BEGIN SELECT 1; END"
    user_db.do(f"CREATE TRIGGER audit BEFORE UPDATE ON notes {action}")


def test_a_dropped_table_names_its_indexes_and_triggers_and_a_new_one_is_a_conflict(user_db, new_plan):
    add_index_and_trigger(user_db)
    plan = new_plan()
    lines = plan.run("DROP TABLE notes").replace("public.", "").replace(" on notes", "").splitlines()
    assert lines == ["dropped table notes", "dropped index by_text", "dropped trigger audit"]
    plan.restart()
    user_db.do("CREATE INDEX newer ON notes (text)")
    assert "would now also have dropped index newer" in plan.conflict().reason.replace("public.", "")
    user_db.do("DROP INDEX newer")
    plan.apply()
    assert user_db.objects() == ["items"]


def test_a_table_that_release_0_1_0_dropped_without_naming_its_indexes_still_goes(user_db, new_plan):
    add_index_and_trigger(user_db)
    plan = new_plan()
    entry = plan.effect("DROP TABLE notes")
    del entry.schema_changes[1:]
    plan.files[b"stored"] = encode(entry)
    stored = Change(b"00000001.json", None, Entry(FILE, 0o644, len(encode(entry)), b"stored"))
    plan.sandbox.prepare_commit([stored], plan.files, ApplyOptions()).commit()
    assert user_db.objects() == ["items"]


def test_a_drop_that_release_0_1_0_recorded_still_applies(user_db, plan):
    entry = plan.effect("ALTER TABLE items DROP COLUMN name")
    entry.ClearField("columns")
    entry.ClearField("locked_tables")
    plan.files[b"stored"] = encode(entry)
    stored = Change(b"00000001.json", None, Entry(FILE, 0o644, len(encode(entry)), b"stored"))
    plan.sandbox.prepare_commit([stored], plan.files, ApplyOptions()).commit()
    assert user_db.rows("SELECT * FROM items WHERE id = 1") == [(1, 10)]


@only_postgresql
@pytest.mark.parametrize(
    ("old_type", "values", "change", "expected"),
    [
        ("numeric", "(9.99), (10.00), (3), (NULL)", "TYPE int", "1 value changed, such as '9.99' to '10'"),
        ("numeric(6, 2)", "(9.99)", "SET DATA TYPE numeric(12, 4)", "0 values changed"),
        ("int", "(1), (2)", "TYPE bigint", "0 values changed"),
        ("int", "(1), (2)", "TYPE numeric USING t.v + 0.2 -- why not", "2 values changed, such as '1' to '1.2'"),
        ("int", "(1), (NULL)", "TYPE int USING (ARRAY[coalesce(v, 0), 1])[1]", "1 value changed, such as NULL to '0'"),
        ("text", "('007'), ('7')", "TYPE int USING v::int", "1 value changed, such as '007' to '7'"),
        ("text", "('Ab'), ('c')", 'TYPE text COLLATE "C" USING lower(v)', "1 value changed, such as 'Ab' to 'ab'"),
        ("timestamp", "('2020-01-01'), ('2020-01-01 10:00')", "TYPE date", "1 value changed, such as '2020-01-01 10"),
        ("int", "(1), (2)", "TYPE uuid USING gen_random_uuid()", "2 values changed"),
    ],
)
def test_a_conversion_counts_the_values_that_it_changes(user_db, plan, old_type, values, change, expected):
    user_db.do(f"CREATE TABLE t (v {old_type}); INSERT INTO t VALUES {values}")
    assert f"public.t.v: {expected}" in plan.run(f"ALTER TABLE t ALTER COLUMN v {change}")
    plan.apply()


@only_postgresql
def test_only_a_new_value_that_the_conversion_changes_is_a_conflict(user_db, plan):
    user_db.do("CREATE TABLE prices (price numeric); INSERT INTO prices VALUES (9.99)")
    plan.run("ALTER TABLE IF EXISTS ONLY public.prices ALTER price TYPE int")
    user_db.do("INSERT INTO prices VALUES (5), (0.5)")
    assert "would now change 2 values of public.prices.price, not 1" in plan.conflict().reason
    user_db.do("DELETE FROM prices WHERE price = 0.5")
    plan.apply()
    assert user_db.rows("SELECT price FROM prices ORDER BY 1") == [(5,), (10,)]


@only_postgresql
def test_columns_are_counted_however_they_go(user_db, plan):
    user_db.do(
        """CREATE DOMAIN code AS text; CREATE TABLE p (k int, a code, b text, c text, d numeric) PARTITION BY LIST (k);
        CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2);
        INSERT INTO p VALUES (1, 'a', 'b', NULL, 0.5), (2, 'a', NULL, 'c', 1.5), (2, NULL, NULL, 'c', 2);
        CREATE TYPE pair AS (n numeric); CREATE TABLE typed OF pair; INSERT INTO typed VALUES (0.5)"""
    )
    assert counted(plan.effect("DROP DOMAIN code CASCADE")) == {"a": 2}
    assert counted(plan.effect("DO $$ BEGIN ALTER TABLE p DROP COLUMN b; END $$")) == {"b": 1}
    assert counted(plan.effect("ALTER TABLE p DROP c, ALTER k SET NOT NULL, ALTER d TYPE int")) == {"c": 2, "d": 2}
    assert counted(plan.effect("ALTER TYPE pair ALTER ATTRIBUTE n TYPE int CASCADE")) == {"n": 1}
    assert not plan.effect("DROP TABLE p").columns
    plan.apply()


@only_postgresql
def test_values_that_cannot_be_read_are_not_called_none(user_db, new_plan):
    user_db.do("CREATE SEQUENCE s")
    sql = "ALTER TABLE items ALTER stock TYPE bigint USING setval('s', stock + 1)"
    assert "stock: 0 values changed, and any in rows that could not be read" in new_plan().run(sql, network=True)


@only_postgresql
def test_a_value_written_while_apply_waits_for_the_table_is_a_conflict(user_db, new_plan):
    user_db.do("ALTER TABLE items ADD COLUMN note text")
    plan = new_plan(lock_seconds=60)
    plan.run("ALTER TABLE items DROP COLUMN note")
    with user_db.connect() as writer:
        writer.execute("BEGIN; UPDATE items SET note = 'keep me'")

        def commit_once_waited_for():
            eventually(lambda: user_db.rows("SELECT 1 FROM pg_locks WHERE NOT granted"))
            writer.execute("COMMIT")

        threading.Thread(target=commit_once_waited_for).start()
        with pytest.raises(ConflictError):
            plan.prepare()


def test_the_rows_of_a_dropped_table_are_all_counted(user_db, new_plan):
    numbers = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000) SELECT i FROM n"
    user_db.do(f"CREATE SCHEMA app; CREATE TABLE app.big AS {numbers}" if user_db.is_postgresql else "SELECT 1")
    user_db.do(f"CREATE TABLE big AS {numbers}")
    plan = new_plan()
    start = plan.checkpoint()
    others = ["TRUNCATE big", "DROP SCHEMA app CASCADE"] if user_db.is_postgresql else []
    for sql in ["DROP TABLE big", *others]:
        assert count_rows(plan.effect(sql).tables) == (0, 0, 20000), sql
        plan.restore(start)


@only_postgresql
def test_values_that_the_role_may_not_read_are_not_called_none(user_db, new_plan):
    user_db.do("DROP ROLE IF EXISTS blind; CREATE ROLE blind LOGIN; ALTER TABLE items OWNER TO blind")
    plan = new_plan(url=user_db.url.replace("postgres@", "blind@"))
    plan.run("ALTER TABLE items DROP COLUMN stock")
    plan.restart()
    user_db.do("UPDATE items SET name = NULL; REVOKE SELECT ON items FROM blind")
    assert "would now lose 0 values" in plan.conflict().reason
    plan.restore({})
    assert "any in rows that could not be read" in plan.run("ALTER TABLE items DROP COLUMN stock")
