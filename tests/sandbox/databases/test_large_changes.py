"""A statement that changes too many rows to list is journalled by counts, samples and checksums."""

import tracemalloc

import pytest

from takeback_sandbox.databases.statement_log import encode
from takeback_shared.contracts.statements import count_rows
from tests.sandbox.databases.support import assigned, only_postgresql, only_sqlite, values


def numbers(last, first=1):
    return (
        f"(WITH RECURSIVE n (i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {last}) SELECT i FROM n) n"
    )


def fill(user_db, count):
    user_db.do(
        f"""CREATE TABLE big (id integer PRIMARY KEY, email text, n integer);
        INSERT INTO big SELECT i, 'User' || i, 0 FROM {numbers(count)}"""
    )


def counted(entry):
    return {table.table.removeprefix("public."): count_rows([table]) for table in entry.tables}


def test_a_backfill_is_one_statement_with_true_counts_and_samples(user_db, new_plan):
    fill(user_db, 30_000)
    plan = new_plan()
    entry = plan.effect("UPDATE big SET email = lower(email) WHERE id > 2")
    assert counted(entry) == {"big": (0, 29_998, 0)}
    samples = [(values(row.old_row), values(row.new_row)) for row in entry.tables[0].rows]
    assert samples == [((f"{i}", f"User{i}", "0"), (f"{i}", f"user{i}", "0")) for i in range(3, 8)]
    assert len(encode(entry)) < 3000
    user_db.do(
        "UPDATE big SET email = CASE id WHEN 20000 THEN 'User20001' ELSE 'User20000' END WHERE id IN (20000, 20001)"
    )
    assert "would now change other rows of" in plan.conflict().reason
    user_db.do("UPDATE big SET email = 'User' || id, n = 1 WHERE id IN (20000, 20001)")
    plan.apply()
    assert user_db.rows("SELECT count(*), sum(n) FROM big WHERE email = lower(email)") == [(29_998, 2)]


def test_memory_does_not_grow_with_the_rows(user_db, new_plan):
    fill(user_db, 20_000)
    plan = new_plan(rows=100)
    plan.run("UPDATE big SET n = 1 WHERE id < 200")
    tracemalloc.start()
    try:
        assert "big: 20,000 rows updated" in plan.run("UPDATE big SET n = 2")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1 << 20


def test_every_kind_of_change_is_counted(user_db, new_plan):
    fill(user_db, 100)
    user_db.do(
        """CREATE TABLE child (parent integer REFERENCES big ON DELETE CASCADE, n integer);
        INSERT INTO child SELECT id, 0 FROM big WHERE id > 90"""
    )
    plan = new_plan(rows=9)
    upsert = f"INSERT INTO big SELECT i, 'x', 1 FROM {numbers(130, 81)} WHERE true ON CONFLICT (id) DO UPDATE SET n = 2"
    for sql, expected in {
        upsert: {"big": (30, 20, 0)},
        "UPDATE child SET n = n + 1": {"child": (0, 10, 0)},
        "UPDATE big SET id = -id WHERE id <= 20": {"big": (0, 20, 0)},
        "CREATE TABLE copied AS SELECT * FROM big": {"copied": (130, 0, 0)},
        "DELETE FROM big WHERE id > 95 RETURNING id": {"big": (0, 0, 35), "child": (0, 0, 5)},
    }.items():
        entry = plan.effect(sql)
        assert counted(entry) == expected, sql
        assert all(0 < len(table.rows) <= 10 for table in entry.tables), sql
    user_db.do("INSERT INTO big VALUES (130, 'theirs', 0)")
    assert "would now insert 29 rows of" in plan.conflict().reason
    user_db.do("DELETE FROM big WHERE id = 130; INSERT INTO child VALUES (1, 0)")
    assert "would now change 11 rows of" in plan.conflict().reason
    user_db.do("DELETE FROM child WHERE parent = 1")
    plan.apply()
    assert user_db.rows("SELECT count(*) FROM big") == [(95,)]


def test_rows_that_hold_too_much_text_are_summarised_and_cut(user_db, new_plan):
    plan = new_plan(row_bytes=1000)
    (table,) = plan.effect(f"UPDATE items SET name = '{'x' * 2000}'").tables
    assert count_rows([table]) == (0, 3, 0)
    assert table.rows[0].new_row.cells[1].text == "x" * 500 + "…"
    plan.apply()
    assert user_db.rows("SELECT DISTINCT length(name) FROM items") == [(2000,)]


SHOP = """CREATE TABLE users (id <SERIAL>, name text, token <UUID>); INSERT INTO users (name) VALUES ('old');
CREATE TABLE orders (id <SERIAL>, buyer integer REFERENCES users, amount integer)"""
NEW_USERS = f"INSERT INTO users (name) SELECT 'u' || i FROM {numbers(30)}"


def test_generated_values_of_unlisted_rows_are_assigned_at_apply(user_db, new_plan):
    user_db.do(SHOP)
    plan = new_plan(rows=9)
    assert assigned(plan.effect(NEW_USERS)) == {"users.id", "users.token"}
    inserted = plan.checkpoint()
    plan.run("DELETE FROM users")
    plan.restore(inserted)
    plan.run("ALTER TABLE users RENAME TO people", "INSERT INTO orders (buyer, amount) SELECT id, 1 FROM people")
    plan.restart()
    plan.run("INSERT INTO orders (buyer, amount) SELECT id, 2 FROM people WHERE name = 'u20'")
    assert "people.id" not in assigned(plan.effect("UPDATE people SET name = 'older' WHERE name = 'old'"))
    plan.run("UPDATE people SET name = 'renamed' WHERE name = 'u20'", "UPDATE orders SET amount = amount * 2")
    plan.apply()
    assert user_db.rows("SELECT name FROM people JOIN orders ON buyer = people.id AND amount = 4") == [("renamed",)]


@pytest.mark.parametrize("orders", ["VALUES (2)", f"SELECT 2 FROM {numbers(30)}"])
def test_an_unlisted_key_that_is_written_out_never_lands_on_another_row(user_db, new_plan, orders):
    user_db.do(SHOP)
    plan = new_plan(rows=9)
    plan.run(NEW_USERS, f"INSERT INTO orders (buyer) {orders}")
    user_db.do("INSERT INTO users (name) VALUES ('someone else')")
    assert plan.conflict().path == b"00000002.json"


@only_postgresql
def test_rows_are_counted_however_they_change(user_db, new_plan):
    fill(user_db, 100)
    user_db.do(
        f"""{SHOP}; CREATE TABLE log (line text); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
          $$ BEGIN INSERT INTO log VALUES (to_json(NEW)); RETURN NULL; END $$;
        CREATE TRIGGER note AFTER INSERT ON users FOR EACH ROW EXECUTE FUNCTION note();
        CREATE TABLE p (k int) PARTITION BY RANGE (k); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
        CREATE TABLE p2 PARTITION OF p DEFAULT"""
    )
    plan = new_plan(rows=9)
    in_blocks = """DO $$ BEGIN PERFORM FROM big FOR UPDATE; FOR i IN 1..30 LOOP BEGIN
        UPDATE big SET n = n + 1 WHERE id = i; PERFORM 1 / (i % 3); EXCEPTION WHEN OTHERS THEN END; END LOOP; END $$"""
    for sql, expected in {
        in_blocks: {"big": (0, 20, 0)},
        "DO $$ BEGIN PERFORM FROM big FOR UPDATE; UPDATE big SET n = 5 WHERE id > 70; END $$": {"big": (0, 30, 0)},
        "DO $$ BEGIN FOR i IN 1..30 LOOP UPDATE big SET n = i WHERE id = 1; END LOOP; END $$": {"big": (0, 1, 0)},
        "INSERT INTO p SELECT generate_series(1, 30)": {"p": (30, 0, 0)},
        "DO $$ BEGIN TRUNCATE p; INSERT INTO p SELECT generate_series(1, 40); END $$": {"p": (40, 0, 0)},
        f"WITH made AS ({NEW_USERS} RETURNING id) INSERT INTO orders (buyer) SELECT id FROM made": dict.fromkeys(
            ("log", "orders", "users"), (30, 0, 0)
        ),
    }.items():
        assert counted(plan.effect(sql)) == expected, sql
    plan.apply()


@only_postgresql
def test_what_others_change_meanwhile_is_not_counted(user_db, new_plan):
    fill(user_db, 100)
    plan = new_plan(rows=9)
    plan.run("UPDATE big SET n = 1 WHERE id <= 20")
    user_db.do("UPDATE big SET n = 9 WHERE id > 90")
    with user_db.connect() as other:
        other.execute("BEGIN; SELECT FROM big WHERE id BETWEEN 30 AND 90 FOR KEY SHARE")
        assert counted(plan.effect("UPDATE big SET n = 2 WHERE id BETWEEN 11 AND 50")) == {"big": (0, 40, 0)}
    plan.apply()


@only_postgresql
def test_rows_that_the_role_cannot_read_are_a_count(user_db, new_plan):
    user_db.do("DROP ROLE IF EXISTS writer; CREATE ROLE writer LOGIN; GRANT INSERT ON items TO writer")
    plan = new_plan(rows=9, url=user_db.url.replace("postgres@", "writer@"))
    entry = plan.effect("INSERT INTO items SELECT generate_series(11, 40)")
    assert entry.notes == ["changed 30 rows of public.items, not all visible to this role"]


@only_sqlite
def test_sqlites_own_kinds_of_tables_are_counted(user_db, new_plan):
    fill(user_db, 30)
    user_db.do(
        """CREATE TABLE w (k PRIMARY KEY, v) WITHOUT ROWID; INSERT INTO w SELECT id, 0 FROM big;
        CREATE TABLE computed (k, loud AS (upper(k)))"""
    )
    plan = new_plan(rows=9)
    for sql, expected in {
        "REPLACE INTO big SELECT id + 10, 'x', 1 FROM big": {"big": (10, 20, 0)},
        "REPLACE INTO w SELECT id, 1 FROM big": {"w": (10, 30, 0)},
        "UPDATE w SET v = 2": {"w": (0, 40, 0)},
        "INSERT INTO computed SELECT email FROM big": {"computed": (40, 0, 0)},
    }.items():
        assert counted(plan.effect(sql)) == expected, sql
    plan.apply()
