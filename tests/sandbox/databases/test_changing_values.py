"""What may differ at Apply: columns that a statement leaves alone, and values from the clock or from chance.

Each holds whether the rows are listed, or too many for that.
"""

import pytest

from takeback.type.v1.statement_pb2 import Statement
from takeback_sandbox.databases.statement_log import encode
from tests.sandbox.databases.support import assigned, only_postgresql

listed_or_not = pytest.mark.parametrize("rows", [10_000, 1])
LOWER = "UPDATE users SET email = lower(email)"


@pytest.fixture(autouse=True)
def users(user_db):
    user_db.do(
        """CREATE TABLE users (id integer PRIMARY KEY, email text, seen integer, token text, stamp text);
        INSERT INTO users (id, email, seen) VALUES (1, 'Ada@x', 1), (2, 'bo@x', 1), (3, 'Cy@x', 1)"""
    )


def add_trigger(user_db, event, column, value):
    if user_db.is_postgresql:
        user_db.do(
            f"""CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS
              $$ DECLARE drawn text := {value}; BEGIN NEW.{column} = drawn; RETURN NEW; END $$;
            CREATE TRIGGER fill BEFORE {event} ON users FOR EACH ROW EXECUTE FUNCTION fill()"""
        )
    else:
        body = f"UPDATE users SET {column} = {value} WHERE id = NEW.id"
        user_db.do(f"CREATE TRIGGER fill AFTER {event} ON users BEGIN {body}; END")


@listed_or_not
def test_a_change_to_another_column_is_kept(user_db, new_plan, rows):
    add_trigger(user_db, "UPDATE", "stamp", "random()")
    plan = new_plan(rows=rows)
    assert "users: 3 rows updated" in plan.run(f"{LOWER} WHERE seen < 9")
    plan.restart()
    user_db.do("UPDATE users SET seen = 2, token = 'theirs' WHERE id = 1")
    plan.run("UPDATE users SET email = email || 'y' WHERE id = 1")
    plan.apply()
    assert user_db.rows("SELECT email, seen, token FROM users WHERE id = 1") == [("ada@xy", 2, "theirs")]


@listed_or_not
def test_a_change_to_what_the_statement_writes_or_reads_is_a_conflict(user_db, new_plan, rows):
    plan = new_plan(rows=rows)
    plan.run("UPDATE users SET (email, token) = (lower(email), 'n' || seen) WHERE id < 9")
    for drift, back in {
        "email = 'ADA@x' WHERE id = 1": "email = 'Ada@x' WHERE id = 1",
        "email = 'new@x' WHERE id = 2": "email = 'bo@x' WHERE id = 2",
        "seen = 2 WHERE id = 3": "seen = 1",
        "id = 4 WHERE id = 3": "id = 3 WHERE id = 4",
    }.items():
        user_db.do(f"UPDATE users SET {drift}")
        assert "other rows of" in plan.conflict().reason, drift
        user_db.do(f"UPDATE users SET {back}")
    plan.apply()


@listed_or_not
@pytest.mark.parametrize("sql", ["DELETE FROM users", "UPDATE keyless SET email = lower(email)"])
def test_a_row_that_is_deleted_or_has_no_key_must_be_the_same_throughout(user_db, new_plan, rows, sql):
    user_db.do("CREATE TABLE keyless AS SELECT * FROM users")
    plan = new_plan(rows=rows)
    plan.run(sql)
    user_db.do("UPDATE users SET seen = 2 WHERE id = 1; UPDATE keyless SET seen = 2 WHERE id = 1")
    assert "would now change other rows" in plan.conflict().reason


def test_an_update_that_release_0_1_0_recorded_keeps_the_change_too(user_db, plan):
    def row(email):
        return {"cells": [{"text": "1"}, {"text": email}, {"text": "1"}, {}, {}]}

    table = {
        "table": "public.users" if user_db.is_postgresql else "users",
        "columns": ["id", "email", "seen", "token", "stamp"],
        "rows": [{"old_row": row("Ada@x"), "new_row": row("ada@x")}],
    }
    stored = Statement(sql=f"{LOWER} WHERE id = 1", tables=[table])
    assert plan.effect(stored.sql) == stored
    (plan.folder / "journal/00000001.json").write_bytes(encode(stored))
    plan.restart()
    user_db.do("UPDATE users SET seen = 2")
    plan.apply()
    assert user_db.rows("SELECT email, seen FROM users WHERE id = 1") == [("ada@x", 2)]


VOLATILE = [
    "UPDATE users SET token = {uuid}, seen = 5",
    "UPDATE users AS u SET seen = 6, token = {later} WHERE u.id > 0",
    "UPDATE users SET token = CASE WHEN {coin} THEN 'a' ELSE 'b' END",
    "UPDATE users SET token = CASE WHEN {coin} THEN 'a' ELSE 'b' END",
    "UPDATE users SET (seen, token) = (7, random())",
    "UPDATE users SET token = s.r FROM (SELECT id, random() r FROM users) s WHERE s.id = users.id",
    "WITH s (id, r) AS (SELECT id, random() FROM users) UPDATE users SET token = r FROM s WHERE s.id = users.id",
    "INSERT INTO users (id, token) VALUES (4, random()), (5, {uuid})",
    "INSERT INTO users SELECT id + 10, 'new', 1, {uuid}, 'x' FROM items",
    "INSERT INTO users (id) VALUES (1), (2) ON CONFLICT (id) DO UPDATE SET token = {uuid}",
]
ONLY_POSTGRESQL = [
    "UPDATE users SET token = draw() WHERE id < 4",
    "UPDATE users SET token = v.r FROM (VALUES (1, random()), (2, random())) AS v (id, r) WHERE v.id = users.id",
    "DO $$ DECLARE r text; BEGIN SELECT random() INTO r; UPDATE users SET token = r; END $$",
    "DO $$ BEGIN EXECUTE 'UPDATE users SET token = md5(random()::text)'; END $$",
    "MERGE INTO users u USING items i ON u.id = i.id + 20 WHEN MATCHED THEN DELETE "
    "WHEN NOT MATCHED THEN INSERT (id, token) VALUES (i.id + 20, clock_timestamp() - interval '1 year')",
    "UPDATE shown SET token = nextval('s')",
]


@listed_or_not
def test_volatile_values_are_assigned_at_apply(user_db, new_plan, rows):
    statements = VOLATILE
    words = {"uuid": "hex(randomblob(16))", "later": "strftime('%f', 'now', '+1 day')", "coin": "random() > 0"}
    if user_db.is_postgresql:
        statements = VOLATILE + ONLY_POSTGRESQL
        words = {"uuid": "gen_random_uuid()", "later": "now() + interval '1 day'", "coin": "random() > 0.5"}
        user_db.do(
            """CREATE FUNCTION draw() RETURNS text LANGUAGE sql AS 'SELECT md5(random()::text)';
            CREATE VIEW shown AS SELECT * FROM users; CREATE SEQUENCE s"""
        )
    plan = new_plan(rows=rows)
    for sql in statements:
        entry = plan.effect(sql.format(**words))
        columns = assigned(entry) | {f"users.{name}" for name in entry.tables[0].digest.assigned_columns}
        assert columns == {"users.token"}, sql
    plan.run("UPDATE users SET stamp = substr(token, 2) || 'x'", "UPDATE users SET seen = 0 WHERE id = 1")
    plan.run("CREATE TABLE copied AS SELECT token, random() AS luck FROM users", "DROP TABLE copied")
    plan.run("DELETE FROM users WHERE id = 2")
    plan.apply()
    assert user_db.rows("SELECT count(*) FROM users WHERE stamp IS NULL OR stamp <> substr(token, 2) || 'x'") == [(0,)]


@listed_or_not
def test_a_volatile_value_excuses_no_other_difference(user_db, new_plan, rows):
    add_trigger(user_db, "INSERT", "stamp", "random()")
    plan = new_plan(rows=rows)
    expired = "CASE WHEN name < CAST(CURRENT_DATE AS text) THEN 0 ELSE stock END"
    plan.run(f"UPDATE users SET token = random(), seen = (SELECT {expired} FROM items WHERE items.id = users.id)")
    plan.run("INSERT INTO users (id, email, token) SELECT id + 10, name, random() FROM items")
    for drift, back in {"name = 'washer'": "name = 'nut'", "stock = 4": "stock = 0"}.items():
        user_db.do(f"UPDATE items SET {drift} WHERE id = 2")
        assert "would now write other rows" in plan.conflict().reason
        user_db.do(f"UPDATE items SET {back} WHERE id = 2")
    user_db.do("UPDATE users SET token = 'theirs' WHERE id = 1")
    assert "would now change other rows" in plan.conflict().reason
    user_db.do("UPDATE users SET token = NULL WHERE id = 1")
    plan.apply()


@only_postgresql
def test_a_time_that_a_definition_keeps_is_assigned_at_apply(user_db, plan):
    output = plan.run("CREATE VIEW v AS SELECT *, 'now'::timestamp AS at FROM items")
    assert "(assigned at Apply)" in output
    plan.run(
        """ALTER TABLE users ADD made timestamptz DEFAULT 'now', ADD at time DEFAULT 'NOW'; UPDATE users SET seen = 2;
        CREATE TABLE p (at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (now()) TO (MAXVALUE)"""
    )
    ((shown,),) = plan.rows("SELECT DISTINCT at FROM v")
    plan.restart()
    user_db.do("ALTER TABLE items ADD more text")
    assert "would now also have added definition" in plan.conflict().reason
    user_db.do("ALTER TABLE items DROP more")
    plan.apply()
    assert user_db.rows(f"SELECT DISTINCT at > '{shown}' FROM v") == [(True,)]
