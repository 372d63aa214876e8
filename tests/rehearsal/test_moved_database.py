"""The real database has changed since it was copied."""

import psycopg
import pytest

from takeback_sandbox.databases.engine import DatabaseLimits
from takeback_sandbox.rehearsal.replay import apply
from tests.rehearsal.support import Rehearsing, psql_command, python_command

NEW_USER = "INSERT INTO users (email) VALUES ('eve@example.com')"
THEIR_USER = "INSERT INTO users (email) VALUES ('theirs@example.com')"
CONFLICTS = {
    "a returned id is taken": (
        python_command(f"""
            (id,) = db.execute("{NEW_USER} RETURNING id").fetchone()
            db.execute("INSERT INTO orders (user_id) VALUES (%b)", [id])
        """),
        THEIR_USER,
        "may rely on the id 3 from public.users_id_seq",
    ),
    "an id that was written out is taken": (
        psql_command(f"{NEW_USER}; INSERT INTO orders (user_id) VALUES (3)"),
        THEIR_USER,
        "may rely on the id 3",
    ),
    "an id in COPY data is taken": (
        psql_command(f"{NEW_USER};\nCOPY orders (user_id) FROM stdin;\n3\n\\."),
        THEIR_USER,
        "may rely on the id 3",
    ),
    "an id in binary COPY data is taken": (
        python_command(f"""
            db.execute("{NEW_USER}")
            with db.cursor().copy("COPY orders (user_id) FROM stdin (FORMAT binary)") as copy:
                copy.set_types(["int4"])
                copy.write_row([3])
        """),
        THEIR_USER,
        "may rely on the id 3",
    ),
    "an id that was sent as a binary float is taken": (
        python_command(f"""
            db.execute("{NEW_USER}")
            db.execute("INSERT INTO orders (user_id) VALUES (%b)", [3.0])
        """),
        THEIR_USER,
        "may rely on the id 3",
    ),
    "an id in JSON is taken": (
        psql_command(f"""{NEW_USER}; INSERT INTO uses (note) VALUES ('{{"user":3}}')"""),
        THEIR_USER,
        "may rely on the id 3",
    ),
    "a sequence would be set back": (psql_command("SELECT setval('users_id_seq', 1)"), THEIR_USER, "sets a sequence"),
    "what was read has changed": (
        python_command("""
            (seen,) = db.execute("SELECT seen FROM users WHERE id = 1").fetchone()
            psycopg.connect(url, autocommit=True).execute("UPDATE users SET seen = %s WHERE id = 1", [seen + 1])
        """),
        "UPDATE users SET seen = 7 WHERE id = 1",
        "would now return '7', not '1'",
    ),
    "what a transaction read before it was rolled back has changed": (
        python_command("""
            reader = psycopg.connect(url)
            (seen,) = reader.execute("SELECT seen FROM users WHERE id = 1").fetchone()
            db.execute("UPDATE users SET seen = %s WHERE id = 1", [seen + 1])
        """),
        "UPDATE users SET seen = 7 WHERE id = 1",
        "would now return '7', not '1'",
    ),
    "a cursor that is read in batches has more rows": (
        python_command("""
            import asyncio, asyncpg
            async def backfill():
                other = await asyncpg.connect(url)
                async with other.transaction():
                    async for (id,) in other.cursor("SELECT id FROM users ORDER BY id", prefetch=1):
                        await other.fetchval("UPDATE users SET seen = 0 WHERE id = $1 RETURNING seen", id)
            asyncio.run(backfill())
        """),
        THEIR_USER,
        "would now return 3 rows, not 2",
    ),
    "what was copied out has changed": (
        psql_command("\\copy users (seen) to seen.csv csv\nUPDATE users SET seen = 0"),
        "UPDATE users SET seen = 7 WHERE id = 1",
        "would now return other values",
    ),
    "more rows match": (psql_command("UPDATE users SET seen = 0"), THEIR_USER, "update 3 rows, not 2 (a drift of 50%)"),
    "a cascade reaches more": (
        psql_command("DELETE FROM users WHERE id = 2"),
        "INSERT INTO orders (user_id) VALUES (2)",
        "would now delete 3 rows in all, not 2",
    ),
    "a dropped column has been filled": (
        psql_command("ALTER TABLE users RENAME mood TO old; DO $$ BEGIN ALTER TABLE users DROP old; END $$"),
        "UPDATE users SET mood = 'glad'",
        "would now lose 2 values of public.users.mood, not 0",
    ),
    "a conversion changes more": (
        psql_command("ALTER TABLE orders ALTER price TYPE int"),
        "UPDATE orders SET price = 2.5 WHERE id = 3",
        "would now change 2 values of public.orders.price, not 1",
    ),
    "an emptied table has other rows": (
        psql_command("TRUNCATE orders"),
        "UPDATE orders SET price = 1",
        "would now lose other rows of public.orders",
    ),
    "a drop takes more with it": (
        psql_command("DROP TABLE tags CASCADE"),
        "CREATE VIEW names AS SELECT name FROM tags",
        "would now also drop definition of public.names",
    ),
    "a deferred constraint fails": (
        psql_command("UPDATE orders SET user_id = 2 WHERE id = 1"),
        "DELETE FROM users WHERE id = 2",
        "now fails at a commit",
    ),
    "a failure that the client acted on is gone": (
        psql_command(r"""
            \set ON_ERROR_STOP off
            BEGIN; SAVEPOINT s; UPDATE users SET email = 'bob@example.com' WHERE id = 1; ROLLBACK TO s;
            UPDATE users SET seen = 0 WHERE id = 1; COMMIT;
        """),
        "UPDATE users SET email = 'robert@example.com' WHERE id = 2",
        "would no longer fail with 23505",
    ),
}


@pytest.mark.parametrize("case", CONFLICTS)
def test_a_conflict_writes_nothing_and_uses_no_id(plan, real, case):
    command, theirs, said = CONFLICTS[case]
    plan.shell(psql_command("INSERT INTO cache (value) VALUES ('cold') RETURNING id"))
    plan.shell(command)
    real.do(theirs)
    before = real.dump()
    assert said in plan.conflict()
    assert real.dump() == before


def test_other_columns_and_rows_that_people_changed_are_kept(plan, real):
    plan.psql(f"UPDATE users SET email = lower(email) WHERE id = 1; {NEW_USER}")
    plan.psql("INSERT INTO orders (user_id) SELECT id FROM users WHERE email LIKE 'eve%'; SELECT count(*) FROM users")
    real.do(f"UPDATE users SET seen = 9 WHERE id = 1; {THEIR_USER}")
    plan.applied()
    assert real.do("SELECT email, seen FROM users WHERE id = 1") == [("ada@example.com", 9)]
    assert real.do("SELECT email FROM users JOIN orders o ON user_id = users.id WHERE o.id = 4") == [
        ("eve@example.com",)
    ]


@pytest.mark.parametrize("binary", [False, True])
def test_rows_that_are_saved_whole_do_not_overwrite_a_newer_time_or_uuid(plan, real, binary):
    plan.python(f"""
        db.execute("UPDATE visits SET at = now(), local = now() AT TIME ZONE 'Etc/GMT+11', day = now() WHERE id = 3")
        for row in db.execute("SELECT at, local, day, key_id, id FROM visits", binary={binary}).fetchall():
            db.execute("UPDATE visits SET at = %s, local = %s, day = %s, key_id = %s WHERE id = %s", row)
    """)
    for column in ("at", "local", "day"):
        real.do(f"UPDATE visits SET {column} = now() WHERE id = 1")
        assert "would now return other values" in plan.conflict()
        real.do(f"UPDATE visits SET {column} = '2020-01-01' WHERE id = 1")
    real.do("UPDATE visits SET key_id = gen_random_uuid() WHERE id = 1")
    assert "would now return other values" in plan.conflict()
    real.do("UPDATE visits SET key_id = md5('')::uuid")
    plan.applied()


def test_a_time_in_the_future_is_compared_unless_the_server_may_have_taken_it_from_the_clock(plan, real):
    plan.psql("""
        UPDATE visits SET at = '2999-01-01' WHERE id = 2;
        CREATE FUNCTION visit() RETURNS void LANGUAGE sql AS 'UPDATE visits SET local = now() WHERE id = 3';
        SELECT visit();
    """)
    plan.psql("SELECT at, local FROM visits; UPDATE visits SET day = NULL")
    plan.applied()

    real.do("UPDATE visits SET at = '2999-01-01'")
    plan = Rehearsing(plan.services, *plan.resources)
    plan.psql("SELECT at, local FROM visits; UPDATE visits SET day = NULL")
    real.do("UPDATE visits SET at = '2998-01-01' WHERE id = 1")
    assert "would now return other values" in plan.conflict()


def test_a_step_may_dump_the_database_before_it_writes(plan, real):
    plan.shell(
        "pg_dump > backup.sql && "
        + psql_command("COPY users TO STDOUT (FORMAT binary) \\g /dev/null\nDELETE FROM orders")
    )
    plan.applied()
    assert real.do("TABLE orders") == []


def test_a_reviewer_may_allow_counts_to_drift(plan, real):
    plan.psql("UPDATE users SET seen = 0; ALTER TABLE users DROP fax")
    real.do("INSERT INTO users (email, fax) VALUES ('theirs', '556')")
    assert "a drift of 100%" in plan.conflict(allow_drift_percent=99)
    plan.applied(allow_drift_percent=100)
    assert real.do("SELECT seen FROM users") == [(0,)] * 3


def test_values_from_chance_and_the_clock_are_assigned_at_apply(plan, real):
    plan.python("""
        for binary in (False, True):
            (id, *_) = db.execute("INSERT INTO keys (name) VALUES ('k') RETURNING *", binary=binary).fetchone()
            db.execute("INSERT INTO uses VALUES (%b, %s)", [id, f"key {id.hex}"])
            db.execute(f"UPDATE keys SET name = 'used' WHERE id = '{id}'")
        db.execute("SELECT * FROM keys").fetchall()
        db.execute("UPDATE users SET fax = gen_random_uuid() RETURNING fax, now()")
        db.execute("CREATE VIEW made AS SELECT 'now'::timestamp AS at")
    """)
    rehearsed = plan.rows("SELECT id FROM keys")
    plan.applied()
    uses = real.do(
        "SELECT id::text FROM keys JOIN uses ON key_id = id AND note = 'key ' || translate(id::text, '-', '')"
    )
    assert len(uses) == 2
    assert set(uses).isdisjoint(rehearsed)
    assert real.do("SELECT DISTINCT name FROM keys") == [("used",)]


@pytest.mark.parametrize("column", ["id", "code"])
def test_a_random_value_that_cannot_be_followed_is_a_conflict(plan, column):
    plan.python(f"""
        db.execute("INSERT INTO keys (name) VALUES ('k')")
        (value,) = db.execute("SELECT {column} FROM keys").fetchone()
        db.execute("INSERT INTO uses (note) VALUES (%s)", [str(value)])
    """)
    assert "from an earlier answer" in plan.conflict()


def test_a_rehearsal_locks_nothing_and_apply_gives_up_on_a_lock(plan, real, monkeypatch):
    monkeypatch.setattr(apply, "_LIMITS", DatabaseLimits(lock_seconds=0.1))
    plan.psql("INSERT INTO tags (name) VALUES ('a') RETURNING id; SET lock_timeout = 0; ALTER TABLE users ADD a int")
    assert real.do(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND xact_start < now()"
    ) == [(0,)]
    with psycopg.connect(real.url) as reader:
        reader.execute("TABLE users")
        assert "lock timeout" in plan.conflict()
    plan.applied()
    assert real.do("TABLE tags") == [(1, "a")]


@pytest.mark.parametrize("call", ["pg_try_advisory_lock(43)", "pg_try_advisory_xact_lock(43)::int"])
def test_apply_does_not_pass_a_migration_tools_lock(plan, real, call):
    plan.python(f"""
        holder = psycopg.connect(url)
        assert holder.execute("SELECT {call}", binary=True).fetchone() == (True,)
        assert db.execute("SELECT {call}").fetchone() == (False,)
        db.execute("UPDATE users SET seen = 0")
    """)
    with psycopg.connect(real.url) as deployment:
        deployment.execute("SELECT pg_advisory_xact_lock(43)")
        assert "would not get its lock" in plan.conflict()
    plan.applied()
    assert real.do("SELECT DISTINCT seen FROM users") == [(0,)]
