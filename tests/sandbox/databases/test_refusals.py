"""What a sandbox cannot take back does not run."""

import subprocess
import sys

import pytest

from takeback_sandbox.databases import check_database
from takeback_sandbox.databases.refusals import parse_or_refuse
from takeback_sandbox.databases.sql_lexer import Dialect
from takeback_shared.errors import TakebackError
from tests.sandbox.databases.support import only_postgresql, only_sqlite
from tests.support.postgres import free_port

EVERYWHERE = [
    *("", " ; -- nothing", "SELECT 'a\0'", "BEGIN", "/* x */ commit", ";END", "ROLLBACK TO a", "SAVEPOINT a"),
    *("RELEASE a", "VACUUM", "ATTACH 'x' AS y", "SELECT 1; SELECT 2", "SELECT (1; COMMIT", "SELECT '\\'; COMMIT --'"),
    "CREATE TABLE trigger_ (atomic int); COMMIT",
]
POSTGRESQL = [
    *("START TRANSACTION", "ABORT", "PREPARE TRANSACTION 'x'", "SET TRANSACTION READ ONLY", "/* /* */ x */ COMMIT"),
    *("CREATE DATABASE d", "ALTER SYSTEM RESET ALL", "CREATE INDEX CONCURRENTLY i ON t (a)", "DISCARD ALL"),
    *("COPY t TO STDOUT", "COPY t FROM PROGRAM 'true'", "PREPARE p AS SELECT 1", "CLOSE ALL", "RESET ALL"),
    *(
        "SET statement_timeout = 0",
        'SET LOCAL "Lock_Timeout" TO 0',
        "SET SESSION AUTHORIZATION x",
        "SET NAMES 'latin1'",
    ),
    *("SET track_counts = off", "SELECT set_config('statement_timeout', '0', false)", "SELECT a$b$; COMMIT --$b$"),
    *("SELECT 1 --\r; COMMIT", "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END; COMMIT"),
]
SQLITE = ["DETACH y", "CREATE TRIGGER t AFTER DELETE ON a BEGIN SELECT 1; END; COMMIT", "/* /* */ COMMIT"]


@pytest.mark.parametrize(
    ("dialect", "statements"), [(Dialect.POSTGRESQL, EVERYWHERE + POSTGRESQL), (Dialect.SQLITE, EVERYWHERE + SQLITE)]
)
def test_refused_by_their_text(dialect, statements):
    for sql in statements:
        with pytest.raises(TakebackError) as raised:
            parse_or_refuse(sql, dialect)
        assert raised.value.reason == "SQL_REFUSED"


def test_the_drivers_are_imported_only_when_needed():
    script = "import sys, takeback_sandbox.databases; sys.exit(bool({'psycopg', 'apsw'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_words_and_semicolons_in_text_are_text(user_db, plan):
    own = "$q$; COMMIT $$ $q$, E'\\'; COMMIT'" if user_db.is_postgresql else "1 AS [; COMMIT], 2 AS `; COMMIT`"
    output = plan.run(f"""\ufeff; SELECT 'setval(); COMMIT' AS "a;b", {own} /* ; COMMIT */; -- ; COMMIT""")
    assert output.count("; COMMIT") == 3
    for unfinished in ("SELECT 'open", "SELECT /* open", "INSERT INTO", "UPDATE", "DROP TABLE", "INSERT INTO items ("):
        plan.fails(unfinished)


@only_postgresql
def test_refused_by_what_the_server_reports(user_db, plan):
    plan.run("DELETE FROM items WHERE id = 1")
    for sql in (
        "DO $$ BEGIN COMMIT; END $$",
        "DO $$ BEGIN DELETE FROM items; SET statement_timeout = 0; END $$",
        "DO $$ BEGIN SET track_counts = off; DELETE FROM items; RESET track_counts; END $$",
        "SELECT set_config('lock_' || 'timeout', '0', true)",
        "CLUSTER",
        "DO $$ BEGIN EXECUTE 'COPY items TO ''/nonexistent/x'''; END $$",
        "SELECT lo_import('/nonexistent/x')",
    ):
        plan.raises("SQL_REFUSED", sql, network=True)
    assert plan.rows("SELECT count(*), current_setting('lock_timeout') FROM items") == [("2", "5s")]
    assert user_db.rows("SELECT count(*) FROM items") == [(3,)]


@only_sqlite
def test_refused_by_the_authorizer(plan):
    for sql in (
        *("PRAGMA query_only = ON", "PRAGMA writable_schema = ON", "PRAGMA journal_mode = OFF", "PRAGMA optimize"),
        *("PRAGMA defer_foreign_keys = OFF", "EXPLAIN COMMIT", "SELECT load_extension('nonexistent')"),
    ):
        plan.raises("SQL_REFUSED", sql)
    plan.run("PRAGMA foreign_keys = ON")
    assert plan.rows("PRAGMA foreign_keys") == [("1",)]


@only_postgresql
def test_side_effects_are_found_wherever_they_hide(user_db, plan):
    user_db.do(
        """CREATE SEQUENCE s; CREATE FUNCTION deep() RETURNS bigint LANGUAGE sql AS $$ SELECT setval('s', 50) $$;
        CREATE FUNCTION fired() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM deep(); RETURN NULL; END $$;
        CREATE TABLE parts (item int REFERENCES items ON DELETE CASCADE); CREATE VIEW v AS SELECT deep();
        CREATE TRIGGER fired AFTER DELETE ON parts EXECUTE FUNCTION fired(); CREATE TABLE d (n bigint DEFAULT deep());
        CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
        CREATE FOREIGN TABLE far (a int) SERVER nowhere"""
    )
    for sql in (
        *(
            "SELECT pg_catalog.\"setval\" /**/ ('s', 50)",
            "SELECT * FROM v",
            "DELETE FROM items",
            "INSERT INTO d DEFAULT VALUES",
        ),
        *("DO $$ BEGIN EXECUTE 'SELECT deep()'; END $$", "SELECT dblink_exec('x', 'y')", "SELECT * FROM far"),
        "DO LANGUAGE plpython3u 'pass'",
    ):
        assert "network: true" in plan.raises("SQL_REFUSED", sql)
    with pytest.raises(TakebackError, match="no rollback undoes setval"):
        plan.sandbox.check("SELECT deep()", 20)
    plan.run("SELECT * FROM parts", "CREATE VIEW later AS SELECT setval('s', 50)", "DROP VIEW v")
    assert user_db.rows("SELECT last_value FROM s") == [(1,)]


@only_postgresql
def test_an_allowed_side_effect_happens_once(user_db, plan):
    user_db.do("CREATE SEQUENCE s")
    assert "It will not run again" in plan.run("SELECT setval('s', 50)", network=True)
    assert [entry.side_effects for entry in plan.journal()] == [["setval"]]
    user_db.do("SELECT setval('s', 70)")
    plan.restart()
    plan.run("DELETE FROM items")
    plan.apply()
    assert user_db.rows("SELECT last_value FROM s") == [(70,)]


@only_postgresql
def test_a_change_with_a_side_effect_is_repeated_only_by_apply(user_db, plan):
    user_db.do("CREATE SEQUENCE s")
    assert "Apply will run it again" in plan.run("UPDATE items SET stock = setval('s', 50)", network=True)
    user_db.do("SELECT setval('s', 70)")
    plan.restart()
    assert "would repeat its effect" in plan.raises("REPLAY_CONFLICT", "SELECT 1")
    assert user_db.rows("SELECT last_value FROM s") == [(70,)]
    plan.apply()
    assert user_db.rows("SELECT DISTINCT stock FROM items") == [(50,)]


@only_postgresql
def test_a_write_to_a_foreign_table_waits_for_apply(user_db, postgres, plan):
    user_db.do(
        f"""CREATE EXTENSION postgres_fdw; CREATE SERVER this FOREIGN DATA WRAPPER postgres_fdw
        OPTIONS (host '127.0.0.1', port '{postgres.port}', dbname '{user_db.url.rpartition("/")[2]}');
        CREATE USER MAPPING FOR postgres SERVER this OPTIONS (user 'postgres');
        CREATE FOREIGN TABLE far (id int) SERVER this OPTIONS (table_name 'items')"""
    )
    plan.raises("SQL_REFUSED", "DO $$ BEGIN EXECUTE 'DELETE FROM f' || 'ar'; END $$")
    assert "Apply will run it again" in plan.run("DELETE FROM far WHERE id = 1", network=True)
    assert user_db.rows("SELECT count(*) FROM items") == [(3,)]
    plan.apply()
    assert user_db.rows("SELECT count(*) FROM items") == [(2,)]


@only_postgresql
def test_setting_a_sequence_that_the_plan_made_is_applied(user_db, plan):
    plan.run("CREATE SEQUENCE s", "SELECT setval('s', 50)", network=True)
    plan.restart()
    plan.run("SELECT 1")
    plan.apply()
    assert user_db.rows("SELECT nextval('s')") == [(51,)]


@only_postgresql
def test_setting_such_a_sequence_excuses_no_other_side_effect(plan):
    both = "SELECT setval('s', 50), pg_try_advisory_lock(1)"
    assert "Apply will run it again" in plan.run("CREATE SEQUENCE s", both, network=True)
    plan.restart()
    assert "would repeat its effect" in plan.raises("REPLAY_CONFLICT", "SELECT 1")


def test_a_database_that_cannot_be_used_is_refused_without_its_password(postgres, tmp_path, caplog):
    (tmp_path / "text.db").write_text("not a database, but long enough to have a header")
    here = f"127.0.0.1:{postgres.port}"
    for location, cause in {
        f"postgresql://nobody:hunter2@{here}/postgres": "does not exist",
        f"postgresql://postgres@{here}/absent?password=hunter2": "absent",
        f"postgresql://postgres:hunter2@127.0.0.1:{free_port()}/postgres": "refused",
        f"postgresql://postgres:hunter2%zz@{here}/postgres": "percent-encoded",
        f"postgresql://postgres:a@hunter2@{here}/postgres": "percent-encoded",
        f"postgresql://postgres:hunter2/x@{here}/postgres": "percent-encoded",
        f"postgresql://postgres@{here}/postgres?options=-ctrack_counts%3Doff": "track_counts is off",
        f"postgresql://postgres@{here}/postgres?options=-cdefault_transaction_read_only%3Don": "read-only",
        f"sqlite:///{tmp_path}/absent.db": "no such file",
        f"sqlite:///{tmp_path}/text.db": "not a database",
    }.items():
        with pytest.raises(TakebackError) as raised:
            check_database(location)
        assert raised.value.reason == "RESOURCE_UNREACHABLE"
        assert cause in raised.value.message
        assert "hunter2" not in f"{raised.value!r} {raised.value.__context__} {caplog.text}"
    assert not (tmp_path / "absent.db").exists()
