"""After Apply, the real database is as its twin, on which the same commands ran without Takeback."""

import pytest

from tests.rehearsal.support import psql_command, python_command

COMMANDS = {
    "a migration file as it is written": [
        psql_command(r"""
            SET lock_timeout = '2s';
            BEGIN;
            CREATE TABLE cities (id serial PRIMARY KEY, name text); -- A comment; with a semicolon
            COPY cities (name) FROM stdin;
            Zürich
            a\tb
            \.
            CREATE FUNCTION two() RETURNS int LANGUAGE sql BEGIN ATOMIC SELECT 1; SELECT 2; END;
            DO $$ BEGIN ALTER TABLE users ADD city integer REFERENCES cities; END $$;
            COMMIT;
            UPDATE users SET city = two()\; DELETE FROM orders WHERE id = 2;
            INSERT INTO tags (name) VALUES ('one'), ('two');
            COPY cities TO stdout;
        """)
    ],
    "what is rolled back, and the ids that it uses up": [
        psql_command(r"""
            \set ON_ERROR_STOP off
            BEGIN; INSERT INTO tags (name) VALUES ('gone'); ROLLBACK;
            INSERT INTO tags (name) VALUES ('kept') RETURNING id;
            INSERT INTO users (email) VALUES ('bob@example.com');
            BEGIN; INSERT INTO orders (user_id) VALUES (99); COMMIT;
            INSERT INTO orders (user_id) VALUES (98);
            INSERT INTO tags (name) VALUES ('first')\; COMMIT\; INSERT INTO tags (name) VALUES ('lost')\; SELECT 1/0;
            BEGIN; DELETE FROM users; SELECT 1/0; COMMIT;
            BEGIN; UPDATE users SET seen = 5; COMMIT AND CHAIN; UPDATE users SET seen = 6; ROLLBACK;
        """),
        psql_command("INSERT INTO users (email) VALUES ('eve@example.com') RETURNING id"),
    ],
    "savepoints": [
        python_command("""
            with db.transaction():
                db.execute("INSERT INTO tags (name) VALUES ('outer')")
                for failing in ("INSERT INTO users (email) VALUES ('bob@example.com')", "SELECT nonsense"):
                    try:
                        with db.transaction():
                            db.execute("DELETE FROM orders")
                            db.execute(failing)
                    except psycopg.Error:
                        db.execute("INSERT INTO users (email) VALUES (%s)", [failing])
        """)
    ],
    "each connection's own settings and temporary tables": [
        psql_command("""
            CREATE SCHEMA other;
            SET search_path = other;
            CREATE TABLE here (at timestamptz);
            CREATE TEMP TABLE tags AS SELECT 1 AS one;
            BEGIN; SET LOCAL TIME ZONE 'Asia/Tokyo'; INSERT INTO here VALUES ('2020-01-01'); COMMIT;
            INSERT INTO here VALUES ('2020-01-01');
            BEGIN; CREATE TEMP TABLE once (n int) ON COMMIT DROP; DECLARE c CURSOR FOR TABLE here; COMMIT;
            BEGIN; CREATE TEMP TABLE once (n int) ON COMMIT DROP; DECLARE c CURSOR FOR TABLE here; COMMIT;
            PREPARE put (text) AS INSERT INTO here VALUES ($1::timestamptz);
            EXECUTE put ('2021-01-01');
            DISCARD ALL;
            CREATE TABLE after_discard ();
            SELECT set_config('search_path', 'other', false);
            CREATE TABLE there ();
        """),
        "PGOPTIONS='-c datestyle=ISO,DMY' PGCLIENTENCODING=LATIN1 "
        + psql_command("INSERT INTO tags (name) VALUES ('01/02/2020'::date), ('é'); CREATE TABLE here ()"),
    ],
    "settings that are reset, undone, oddly named or given to the database": [
        "PGOPTIONS='-c search_path=other' "
        + psql_command(r"""
            CREATE SCHEMA other;
            SET search_path = public;
            RESET ALL;
            CREATE TABLE after_reset ();
            BEGIN; SAVEPOINT s; SET search_path = public; ROLLBACK TO s; COMMIT;
            SET app.transaction_id = 7; SET "app.a" = 1; SET "app.b" = 2;
            CREATE TABLE after_savepoint AS SELECT current_setting('app.transaction_id'), current_setting('app.a') a;
            SELECT format('ALTER DATABASE %I SET search_path = other, public', current_database()) \gexec
        """),
        psql_command("CREATE TABLE by_default (); SET search_path = public; RESET search_path; CREATE TABLE again ()"),
    ],
    "a temporary table that each commit empties, and an id that a bad value uses up": [
        psql_command(r"""
            CREATE TEMP TABLE batch (n int) ON COMMIT DELETE ROWS;
            BEGIN; INSERT INTO batch VALUES (1); DO 'BEGIN INSERT INTO uses (note) TABLE batch; END'; COMMIT;
            BEGIN; INSERT INTO batch VALUES (2); DO 'BEGIN INSERT INTO uses (note) TABLE batch; END'; COMMIT;
            DROP TABLE batch;
            \set ON_ERROR_STOP off
            BEGIN; SAVEPOINT s; INSERT INTO tags (name) SELECT 1 / (2 - id) FROM users ORDER BY id; ROLLBACK TO s;
            INSERT INTO tags (name) VALUES ('next') RETURNING id; COMMIT;
        """)
    ],
    "a pool that resets its connections, and binary values of the database's own types": [
        python_command("""
            import asyncio, asyncpg
            async def work():
                pool = await asyncpg.create_pool(url, min_size=1, server_settings={"timezone": "Asia/Tokyo"})
                await pool.execute("CREATE TABLE days (moods mood[], at timestamptz)")
                await pool.execute("INSERT INTO days VALUES ($1, '2020-01-01')", ["sad"])
                await pool.fetch("SELECT moods, users, (id, mood), 'sad'::mood FROM days, users")
                await pool.executemany("INSERT INTO tags (name) VALUES ($1)", [("a",), ("b",)])
            asyncio.run(work())
        """)
    ],
    "one connection reads while another writes": [
        python_command("""
            with psycopg.connect(url) as reader:
                for id, seen in reader.execute("SELECT id, seen FROM users").fetchall():
                    db.execute("UPDATE users SET seen = %s WHERE id = %s", [seen + 1, id])
        """)
    ],
    "a trigger that catches errors, and a script that fails after a block": [
        psql_command("""
            CREATE FUNCTION try() RETURNS trigger LANGUAGE plpgsql AS $f1$ BEGIN
              DELETE FROM orders; PERFORM 1/0; EXCEPTION WHEN OTHERS THEN RETURN NEW; END $f1$;
            CREATE TRIGGER try AFTER INSERT ON tags FOR EACH ROW EXECUTE FUNCTION try();
            ALTER TABLE uses ADD type text, ADD value text;
        """),
        psql_command("INSERT INTO tags (name) VALUES ('a')"),
        psql_command(r"""
            \set ON_ERROR_STOP off
            DO $$ BEGIN CREATE TEMP TABLE t () ON COMMIT DROP; DELETE FROM users; END $$\; SELECT 1/0;
        """),
    ],
    "an answer that comes between a Bind and its Execute": [
        python_command(r"""
            import socket
            db.pgconn.prepare(b"s", b"INSERT INTO tags DEFAULT VALUES")
            wire = socket.socket(fileno=os.dup(db.pgconn.socket))
            wire.setblocking(True)
            bind, execute, sync = b"B\0\0\0\15\0s\0\0\0\0\0\0\0", b"E\0\0\0\11\0\0\0\0\0", b"S\0\0\0\4"
            for piece in (bind + execute + sync + bind, execute + sync):
                wire.sendall(piece)
                answer = b""
                while b"Z\0\0\0\5I" not in answer:
                    answer += wire.recv(100)
        """)
    ],
    "deferred constraints in merged transactions": [
        psql_command("""
            BEGIN; INSERT INTO orders (user_id) VALUES (3); INSERT INTO users (email) VALUES ('c'); COMMIT;
            ALTER TABLE orders ADD note text;
            BEGIN; SET CONSTRAINTS ALL IMMEDIATE; INSERT INTO tags (name) VALUES ('a'); COMMIT;
            BEGIN; INSERT INTO orders (user_id) VALUES (4); INSERT INTO users (email) VALUES ('d'); COMMIT;
            BEGIN;
            CREATE TABLE notes (user_id integer REFERENCES users DEFERRABLE);
            INSERT INTO notes VALUES (1);
            ALTER TABLE notes ADD body text;
            COMMIT;
        """)
    ],
    "parameters, pipelines and cursors": [
        python_command("""
            import psycopg.types.enum as enums
            enums.register_enum(enums.EnumInfo.fetch(db, "mood"), db)
            rows = db.execute("SELECT id, mood, ARRAY[seen] FROM users", binary=True).fetchall()
            db.cursor().executemany("INSERT INTO tags (name) VALUES (%s)", [[str(n)] for n in range(20)])
            for n in range(8):
                db.execute("UPDATE users SET seen = %b, fax = %s WHERE id = ANY (%b)", [n, None, [1, 2]], prepare=True)
            with db.cursor().copy("COPY orders (price, user_id) FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(["numeric", "int4"])
                copy.write_row([None, 2])
            with db.cursor().copy("COPY uses (note) FROM STDIN") as copy:
                for n in range(3000):
                    copy.write_row(["x" * 500])
            with db.cursor("held", withhold=True) as cursor:
                cursor.itersize = 1
                for (id,) in cursor.execute("SELECT id FROM users ORDER BY id"):
                    db.execute("INSERT INTO orders (user_id) VALUES (%s) RETURNING *", [id])
            try:
                with db.pipeline():
                    db.execute("DELETE FROM users")
                    db.execute("SELECT 1/0")
                    db.execute("DELETE FROM tags")
            except psycopg.Error:
                db.execute("UPDATE users SET mood = 'sad'")
        """)
    ],
    "a query that writes, and an unlogged table": [
        psql_command("""
            CREATE FUNCTION tag(text) RETURNS int LANGUAGE sql AS 'INSERT INTO tags (name) VALUES ($1) RETURNING id';
            CREATE UNLOGGED TABLE scratch (id serial, n int);
            INSERT INTO scratch (n) VALUES (7);
        """),
        psql_command("SELECT tag('by a query')"),
        psql_command("SELECT setval('users_id_seq', 100); SELECT nextval('tags_id_seq'); TRUNCATE cache"),
    ],
}


@pytest.mark.parametrize("case", COMMANDS)
def test_apply_does_what_the_commands_do(plan, real, twin, case):
    before = real.dump()
    for command in COMMANDS[case]:
        direct = twin.run(command)
        rehearsed = plan.attempt(command + "\n")
        assert rehearsed.exit_code == direct.returncode == 0, (rehearsed.output, direct.stderr)
    assert real.dump() == before
    plan.applied()
    assert real.dump() == twin.dump() != before


def test_a_sql_step_takes_a_migration_file(plan, real):
    script = "BEGIN;\nSET lock_timeout = '1s';\nCOPY tags (name) FROM stdin;\na\nb\n\\.\nCOMMIT;\nTABLE tags"
    output = plan.sql("\ufeff" + script.replace("\n", "\r\n"))
    assert "2  | b" in output
    assert "public.tags: 2 rows inserted" in output
    plan.applied()
    assert real.do("TABLE tags") == [(1, "a"), (2, "b")]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("INSERT INTO tags (name) VALUES ('a'); SELECT 1/0", "number 2 (`SELECT 1/0`): division by zero"),
        ("INSERT INTO tags (name) VALUES ('a'), ('a')", "duplicate key"),
        ("BEGIN; INSERT INTO tags (name) VALUES ('a')", "does not end it"),
        ("INSERT INTO tags (name) SELECT pg_sleep(60)", "ran out of time"),
    ],
)
def test_a_sql_step_that_fails_leaves_nothing_and_uses_no_id(plan, script, said):
    plan.rows("SELECT 1")
    failed = plan.step(sql={"statement": script}, timeout={"seconds": 1 if "sleep" in script else 60})
    assert (failed.exit_code, plan.changed()) == (1, [])
    assert said in failed.output.decode()
    plan.sql("INSERT INTO tags (name) VALUES ('b')")
    assert plan.rows("TABLE tags") == [("1", "b")]
