"""What a rehearsal's journal entries say."""

import pytest

from takeback_sandbox.rehearsal.review.warnings import FIXTURES, MADE_FROM_CHANCE
from takeback_shared.contracts.statements import count_rows, describe_column


def cells(row):
    return ["?" if cell.unknown else cell.text if cell.HasField("text") else None for cell in row.cells]


def locks(statement):
    return {lock.table: lock.mode for lock in statement.locks}


def test_statements_have_their_counts_times_and_locks(plan):
    plan.psql("""
        CREATE TABLE notes (user_id int REFERENCES users)\\; SELECT pg_sleep(0.05)\\; CREATE INDEX ON tags (name);
        SELECT count(*) FROM users;
        UPDATE users SET seen = 10 WHERE id = 1;
        UPDATE users SET seen = 20 WHERE id = 2;
        ALTER TABLE notes ADD body text;
        BEGIN; LOCK uses IN SHARE MODE; TRUNCATE cache; COMMIT;
        SELECT 'after the last write' FROM users;
    """)
    (entry,) = plan.entries()
    create, sleep, index, query, update, alter, lock, truncate = entry.rehearsal.statements
    assert locks(create) == {"public.users": "SHARE ROW EXCLUSIVE"}
    assert locks(index) == {"public.tags": "SHARE"}
    assert (locks(alter), locks(lock)) == ({}, {"public.uses": "SHARE"})
    assert locks(truncate) == {"public.cache": "ACCESS EXCLUSIVE"}
    assert sleep.duration.ToMilliseconds() >= 40
    assert query.is_query
    assert (update.times, update.row_count, locks(update)) == (2, 2, {"public.users": "ROW EXCLUSIVE"})
    assert "SELECT" not in entry.sql
    assert {"created table public.notes", "added column public.notes.body text"} <= set(entry.schema_changes)


def test_rows_are_counted_and_sampled_whoever_changed_them(plan):
    plan.python("""
        db.execute("UPDATE users SET email = lower(email), fax = %s WHERE id = %b", ["it's", 1])
        db.execute("DELETE FROM users WHERE id = 2")
        db.execute("INSERT INTO keys (name) SELECT n FROM generate_series(1, 12000) n")
    """)
    (entry,) = plan.entries()
    assert [cell.text for cell in entry.rehearsal.statements[0].parameters] == ["it's", "1"]
    keys, orders, users = entry.tables
    assert (count_rows([keys]), len(keys.rows)) == ((12000, 0, 0), 5)
    assert [cell.assigned_at_apply for cell in keys.rows[0].new_row.cells] == [True, False, True, True]
    assert [cells(row.old_row) for row in orders.rows] == [["3", "3", "2"]]
    deleted, updated = users.rows
    assert cells(deleted.old_row) == ["2", "bob@example.com", "2", None, None]
    assert cells(updated.old_row) == ["1", "Ada@example.com", "1", "555", None]
    assert cells(updated.new_row) == ["1", "ada@example.com", "1", "it's", None]


def test_odd_names_partitions_and_rows_whose_past_is_not_known(plan):
    plan.psql("""
        CREATE TABLE "a: b.""c" ("x ]:y" text[], ok bool, bits bit(2)) PARTITION BY LIST (ok);
        CREATE TABLE part PARTITION OF "a: b.""c" DEFAULT;
        CREATE TABLE "d: e" AS SELECT 1 AS n;
        INSERT INTO "a: b.""c" VALUES ('{"q r"}', true, '10');
        DELETE FROM "d: e";
    """)
    (entry,) = plan.entries()
    parted, keyless = entry.tables
    assert (parted.table, cells(parted.rows[0].new_row)) == ('public.a: b."c', ['{"q r"}', "true", "10"])
    assert (keyless.table, count_rows([keyless]), cells(keyless.rows[0].old_row)) == ("public.d: e", (1, 0, 1), ["?"])


def test_lost_values_are_counted(plan, real):
    plan.psql("UPDATE users SET fax = gen_random_uuid() WHERE id = 2")
    plan.psql("""
        ALTER TABLE users DROP fax;
        CREATE TYPE address AS ENUM ('Ada@example.com', 'bob@example.com');
        ALTER TABLE users ALTER email TYPE address USING email::address, ALTER seen TYPE int USING least(seen, 1);
        ALTER TABLE orders RENAME TO sales;
        DO $$ BEGIN ALTER TABLE sales ALTER price TYPE int; END $$;
        DROP TABLE cache;
    """)
    _, entry = plan.entries()
    assert [describe_column(each).partition(", such as")[0] for each in entry.columns] == [
        "public.orders.price: 1 value changed",
        "public.users.email: 0 values changed",
        "public.users.fax: 2 values lost",
        "public.users.seen: 1 value changed",
    ]
    assert [(table.table, cells(table.rows[0].old_row)) for table in entry.tables] == [("public.cache", ["1", "warm"])]
    plan.applied()
    assert real.do("SELECT price FROM sales ORDER BY id") == [(10,), (10,), (3,)]


def test_a_write_that_looks_like_a_query_is_listed_and_no_backend_is_signalled_at_apply(plan):
    writes = "SELECT * INTO kept FROM users;\nEXPLAIN ANALYZE DELETE FROM orders;"
    ran = plan.attempt(f'psql -c "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE false; {writes}"')
    assert [notice.message.split()[0] for notice in ran.notices] == ["pg_terminate_backend"]
    (entry,) = plan.entries()
    assert (entry.sql, len(entry.rehearsal.statements)) == (writes, 2)


def test_upkeep_is_left_out_and_the_copy_shows_no_trace_of_takeback(plan):
    ran = plan.attempt("psql -c 'VACUUM users' -c 'CREATE TABLE t ()' && pg_dump")
    assert [notice.message for notice in ran.notices] == ["VACUUM ran on the copy of db only. Apply leaves that out."]
    assert b"takeback" not in ran.output.lower()
    assert b"INFO" not in ran.output
    assert [entry.sql for entry in plan.entries()] == ["CREATE TABLE t ();"]


WRITE = "UPDATE users SET seen = 0"
NEW_KEY = "INSERT INTO keys (name) VALUES ('k')"
NEW_TOKENS = "ALTER TABLE users ADD token text DEFAULT md5(random()::text)"


@pytest.mark.parametrize(
    ("steps", "warnings"),
    [
        ([f"{NEW_KEY} RETURNING id; {WRITE}"], [MADE_FROM_CHANCE]),
        ([f"{NEW_KEY}; SELECT code FROM keys; {WRITE}"], [MADE_FROM_CHANCE]),
        ([NEW_TOKENS, f"SELECT token FROM users; {WRITE}"], [MADE_FROM_CHANCE]),
        ([f"{WRITE}; {NEW_KEY} RETURNING id"], []),
        ([f"{NEW_KEY}; SELECT key_id FROM visits; {WRITE}"], []),
        (["ALTER TABLE orders DISABLE TRIGGER ALL; DELETE FROM orders"], [FIXTURES]),
        (["DELETE FROM orders"], []),
    ],
)
def test_what_may_be_wrong_without_a_conflict_is_warned_of(plan, steps, warnings):
    for step in steps:
        plan.psql(step)
    assert plan.entries()[-1].rehearsal.warnings == warnings
