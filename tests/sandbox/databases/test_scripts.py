"""A step of several statements, as migration files are written."""

import pytest

from takeback_sandbox.databases.sql_lexer import Dialect, split_statements
from takeback_sandbox.databases.statement_log import StatementLog
from takeback_shared.errors import TakebackError
from tests.sandbox.databases.support import UserDatabase, only_postgresql, only_sqlite

DEFERRED = "DEFERRABLE INITIALLY DEFERRED"
EVERYWHERE = [
    "SELECT ';' AS \"a;b\"",
    "SELECT 1 /* ; */ + 1",
    "CREATE TABLE trigger (begin atomic)",
    "SELECT (1",
    "END",
]


@pytest.mark.parametrize(
    ("dialect", "statements"),
    [
        (
            Dialect.POSTGRESQL,
            [
                *("DO $a$ BEGIN PERFORM $$;$$; END $a$", "SELECT E'\\';', /* /* ; */ ; */ a$b$"),
                "CREATE OR REPLACE FUNCTION f() BEGIN ATOMIC SELECT CASE WHEN a THEN atomic END; SELECT 1; END",
                *("CREATE PROCEDURE p() BEGIN ATOMIC END", "CREATE VIEW v AS SELECT begin atomic FROM t"),
                "CREATE RULE r AS ON DELETE TO t DO (SELECT 1; SELECT 2)",
                "CREATE TRIGGER t AFTER DELETE ON a EXECUTE FUNCTION f()",
            ],
        ),
        (
            Dialect.SQLITE,
            [
                *("SELECT [;], `;`, '\\'", "CREATE INDEX trigger ON t (a)"),
                "CREATE TEMP TRIGGER t AFTER DELETE ON a BEGIN SELECT CASE WHEN 1 THEN 2 END; SELECT 1; END",
            ],
        ),
    ],
)
def test_a_script_is_split_as_the_database_would(dialect, statements):
    statements = [*statements, *EVERYWHERE]
    for separator in (";", " ; -- ; it's\r\n;\r\n/* ; */ "):
        assert split_statements(separator + separator.join(statements), dialect) == statements
        assert split_statements(separator.join(statements) + separator, dialect) == statements
    assert split_statements(" ; -- nothing", dialect) == []


def test_a_comment_that_is_never_closed_does_not_hide_the_rest():
    assert split_statements("SELECT 1; /* a; SELECT 2", Dialect.POSTGRESQL) == ["SELECT 1", " /* a; SELECT 2"]
    assert split_statements("DELETE FROM t /* WHERE a", Dialect.POSTGRESQL) == ["DELETE FROM t /* WHERE a"]
    assert split_statements("SELECT 1; /* a; SELECT 2", Dialect.SQLITE) == ["SELECT 1"]


def test_a_migration_file_runs_as_written(user_db, plan):
    waits = "SET lock_timeout = '2s'" if user_db.is_postgresql else "PRAGMA busy_timeout = 2000"
    script = f"""\ufeff-- Adds parts; at last
        {waits};
        BEGIN TRANSACTION;
        CREATE TABLE parts (item integer REFERENCES items, label text); /* ; */
        INSERT INTO parts VALUES (1, 'a;b');;
        SELECT count(*) AS so_far FROM parts;
        COMMIT;
        UPDATE items SET stock = 1 WHERE id = 1 -- without a semicolon""".replace("\n", "\r\n")
    start = plan.checkpoint()
    output = plan.run(script).replace("public.", "")
    assert "-- INSERT INTO parts VALUES (1, 'a;b')\nparts: 1 row inserted\n" in output
    assert "so_far\n------\n1\n" in output
    assert "-- COMMIT\nOnly Apply commits.\n" in output
    assert [entry.sql.split()[0] for entry in plan.journal()][-3:] == ["CREATE", "INSERT", "UPDATE"]
    assert user_db.objects() == ["items"]
    done = plan.checkpoint()
    plan.restore(start)
    assert plan.rows("SELECT stock FROM items WHERE id = 1") == [("10",)]
    plan.restore(done)
    plan.apply()
    assert user_db.rows("SELECT label, stock FROM parts JOIN items ON id = item") == [("a;b", 1)]


def test_a_script_is_all_or_nothing_and_names_the_statement_that_failed(new_plan):
    plan = new_plan(savepoints=3)
    plan.run("UPDATE items SET stock = 1")
    steps = "UPDATE items SET stock = stock + 1;\n" * 5
    output = plan.fails(f"BEGIN;\n{steps}COMMIT;\n-- SELECT absent\nSELECT absent;\nDELETE FROM items")
    assert output.startswith("Statement 8 of 9 (line 9, `SELECT absent`) failed: ")
    assert output.endswith("Nothing of the step was kept.\n")
    assert plan.rows("SELECT sum(stock) FROM items") == [("3",)]
    for refused in ("ROLLBACK", "SAVEPOINT a", "BEGIN DELETE FROM items", "VACUUM", "SELECT 1; ATTACH 'a' AS b"):
        assert f"(line 6, `{refused.split('; ')[-1]}`) was refused" in plan.raises("SQL_REFUSED", steps + refused)
    assert "BEGIN without a COMMIT" in plan.raises("SQL_REFUSED", f"BEGIN; {steps}")
    plan.run(f"{steps} COMMIT; {steps} BEGIN")
    assert plan.rows("SELECT sum(stock) FROM items") == [("33",)]


def test_a_check_is_one_statement(plan):
    with pytest.raises(TakebackError, match="several statements"):
        plan.sandbox.check("SELECT 1; SELECT 2", 20)


def test_a_crash_in_a_script_keeps_none_of_it(tmp_path):
    log = StatementLog(tmp_path)
    log.rewrite(0, {1: b"kept"})
    with log.all_or_nothing():
        log.rewrite(1, {2: b"first", 3: b"second"})
        copy = tmp_path / "as the crash left it"
        copy.mkdir()
        for file in tmp_path.glob("0*"):
            (copy / file.name).write_bytes(file.read_bytes())
    assert len(StatementLog(tmp_path)) == 3
    assert len(StatementLog(copy)) == 1
    assert [file.name for file in copy.iterdir()] == ["00000001.json"]


def test_a_scripts_commit_checks_deferred_constraints(plan):
    plan.run(f"CREATE TABLE parts (item integer REFERENCES items {DEFERRED})")
    assert "`COMMIT`) failed" in plan.fails("BEGIN; INSERT INTO parts VALUES (8); COMMIT")
    block = "BEGIN; INSERT INTO parts VALUES ({0}); INSERT INTO items (id) VALUES ({0}); END;"
    plan.run(block.format(8) + block.format(9))
    plan.apply()


@only_sqlite
def test_a_scripts_output_is_bounded(plan):
    result = plan.attempt("SELECT hex(zeroblob(900));" * 400)
    assert result.output_truncated
    assert len(result.output) < 1 << 20


@only_postgresql
def test_the_timeout_is_for_the_whole_step(plan):
    assert "time" in plan.fails("SELECT pg_sleep(0.1);" * 50, timeout=0.25)
    assert "never closed" in plan.fails("DELETE FROM items /* WHERE id = 1; SELECT 1")


@only_postgresql
def test_what_is_refused_names_the_strategy_that_runs_it(user_db, plan):
    user_db.do("CREATE TYPE mood AS ENUM ('ok')")
    for refused in (
        *("COPY items FROM stdin;\n4\tit's\t0\n\\.\n", "CREATE INDEX CONCURRENTLY ON items (name)", "\\set a 1"),
        *("SET session_replication_role = replica", "BEGIN ISOLATION LEVEL SERIALIZABLE", "ANALYZE items"),
        *("DO $$ BEGIN COMMIT; END $$", "SET client_encoding = 'LATIN1'"),
    ):
        message = plan.raises("SQL_REFUSED", f"DELETE FROM items; {refused}")
        assert message.startswith("Statement 2 of ")
        assert "the strategy `rehearsal`" in message
    assert "`rehearsal`" in plan.fails("ALTER TYPE mood ADD VALUE 'new'; SELECT 'new'::mood")
    assert plan.rows("SELECT count(*) FROM items") == [("3",)]


@only_postgresql
def test_a_failed_script_says_which_side_effects_stay(user_db, plan):
    user_db.do("CREATE SEQUENCE s")
    assert "but no rollback undoes setval" in plan.fails("SELECT setval('s', 5); SELECT absent", network=True)


@only_postgresql
def test_a_dump_runs(user_db, postgres, plan):
    source = UserDatabase(postgres.new_database())
    source.do("CREATE TABLE copied (id int PRIMARY KEY, name text); INSERT INTO copied VALUES (1, 'it''s; so')")
    plan.run(postgres.dump(source.url))
    plan.apply()
    assert user_db.rows("SELECT * FROM copied") == [(1, "it's; so")]


@only_postgresql
def test_timeouts_can_be_shortened_but_not_lifted(user_db, plan):
    waits = "SELECT current_setting('lock_timeout')"
    start = plan.checkpoint()
    for value, expected in {"= '1min'": "5s", "TO 0": "5s", "TO DEFAULT": "5s", "= '50ms'": "50ms"}.items():
        plan.run(f"SET lock_timeout {value}")
        assert plan.rows(waits) == [(expected,)]
    plan.run("BEGIN; SET LOCAL lock_timeout = 70; DELETE FROM items; COMMIT")
    assert plan.rows(waits) == [("50ms",)]
    assert 'parameter "statement_timeout"' in plan.fails("SET statement_timeout = 'soon'")
    assert "time" in plan.fails("SET statement_timeout = '300ms'; SELECT pg_sleep(60)", timeout=100)
    plan.run("SET statement_timeout = '9s'")
    assert "\n9s\n" in plan.run("SHOW statement_timeout")
    assert "\n20s\n" in plan.run("RESET statement_timeout", "SHOW statement_timeout")
    plan.restore(start)
    assert plan.rows(waits) == [("5s",)]


@only_postgresql
def test_what_belongs_to_a_scripts_transaction_ends_with_it(user_db, plan):
    user_db.do("CREATE SCHEMA app; CREATE TABLE parts (item int REFERENCES items DEFERRABLE)")
    plan.run(
        """BEGIN; SET LOCAL search_path = app, public; SET LOCAL app.mode = 'on'; SET CONSTRAINTS ALL DEFERRED;
        SET LOCAL TIME ZONE 'Asia/Tokyo'; SET TIME ZONE 'Asia/Seoul';
        CREATE TEMP TABLE scratch (a int) ON COMMIT DROP; CREATE TABLE inside (); COMMIT; CREATE TABLE outside ()""",
        "SET LOCAL search_path = app; CREATE TEMP TABLE scratch (b int); CREATE TABLE wrapped ()",
        f"CREATE TABLE later (item int REFERENCES items {DEFERRED}); INSERT INTO later VALUES (8); DELETE FROM later",
    )
    assert plan.rows("SELECT current_setting('app.mode'), current_setting('timezone')") == [("", "Asia/Seoul")]
    assert "foreign key" in plan.fails("INSERT INTO parts VALUES (8)")
    plan.apply()
    assert user_db.objects() == ["items", "later", "outside", "parts"]
    assert user_db.rows("SELECT * FROM app.inside, app.wrapped") == []


@only_sqlite
def test_sqlites_recipes_run_as_files(user_db, new_plan):
    user_db.do("CREATE TABLE parts (item integer REFERENCES items ON DELETE CASCADE); INSERT INTO parts VALUES (1)")
    plan = new_plan(rows=2)
    plan.run(
        """PRAGMA defer_foreign_keys=ON; PRAGMA foreign_keys=OFF;
        CREATE TABLE new_items (id integer PRIMARY KEY, name text NOT NULL);
        INSERT INTO new_items SELECT id, name FROM items; DROP TABLE items; ALTER TABLE new_items RENAME TO items;
        PRAGMA foreign_keys=ON; PRAGMA defer_foreign_keys=OFF;""",
        "BEGIN IMMEDIATE; PRAGMA defer_foreign_keys=ON; INSERT INTO parts VALUES (8); "
        "DELETE FROM parts WHERE item = 8; END",
    )
    assert "FOREIGN KEY" in plan.fails("INSERT INTO parts VALUES (8)")
    plan.raises(
        "SQL_REFUSED", "PRAGMA defer_foreign_keys=ON; INSERT INTO parts VALUES (8); PRAGMA defer_foreign_keys=0"
    )
    plan.apply()
    assert user_db.rows("SELECT name FROM parts JOIN items ON id = item") == [("bolt",)]
