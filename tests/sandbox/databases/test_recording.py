"""The journal holds what a statement really changed, whatever made the change."""

import pytest

from tests.sandbox.databases.support import only_postgresql, only_sqlite

BOLT = ("1", "bolt", "10")
NUT = ("2", "nut", "0")
GEAR = ("3", "gear", "5")


def test_rows_are_recorded_before_and_after_and_the_real_database_stays(user_db, plan):
    assert plan.changed("INSERT INTO items VALUES (4, NULL, 1)") == {"items": [(None, ("4", None, "1"))]}
    assert plan.changed("UPDATE items AS i SET stock = stock + 1 WHERE i.id < 3; -- restock") == {
        "items": [(BOLT, ("1", "bolt", "11")), (NUT, ("2", "nut", "1"))]
    }
    assert plan.changed("UPDATE items SET id = 9 WHERE id = 3") == {"items": [(GEAR, ("9", "gear", "5"))]}
    assert plan.changed("DELETE FROM items WHERE id = 4") == {"items": [(("4", None, "1"), None)]}
    upsert = "INSERT INTO items VALUES (9, 'x', 0), (10, '', 0) ON CONFLICT (id) DO UPDATE SET stock = 7"
    assert plan.changed(upsert) == {"items": [(("9", "gear", "5"), ("9", "gear", "7")), (None, ("10", "", "0"))]}
    assert len(plan.changed("DELETE FROM items")["items"]) == 4
    assert user_db.rows("SELECT sum(stock) FROM items") == [(15,)]
    plan.apply()
    assert user_db.rows("SELECT * FROM items") == []
    assert user_db.objects() == ["items"]


def test_triggers_and_cascades(user_db, new_plan):
    user_db.do(
        """CREATE TABLE parts (item integer REFERENCES items ON DELETE CASCADE, label text);
        CREATE TABLE links (id integer PRIMARY KEY, item integer REFERENCES items ON DELETE SET NULL);
        INSERT INTO parts VALUES (1, 'a'), (2, 'b'); INSERT INTO links VALUES (1, 1); CREATE TABLE log (line text)"""
    )
    user_db.do(
        """CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
          $$ BEGIN INSERT INTO log VALUES (OLD.label); RETURN NULL; END $$;
        CREATE TRIGGER note AFTER DELETE ON parts FOR EACH ROW EXECUTE FUNCTION note()"""
        if user_db.is_postgresql
        else "CREATE TRIGGER note AFTER DELETE ON parts BEGIN INSERT INTO log VALUES (OLD.label); END"
    )
    plan = new_plan()
    assert plan.changed("DELETE FROM items WHERE id = 1") == {
        "items": [(BOLT, None)],
        "links": [(("1", "1"), ("1", None))],
        "log": [(None, ("a",))],
        "parts": [(("1", "a"), None)],
    }
    # Checking the foreign key locks the item's row, which must not hide its update.
    plan.run("INSERT INTO parts VALUES (3, 'c')")
    assert plan.changed("UPDATE items SET stock = 6 WHERE id = 3") == {"items": [(GEAR, ("3", "gear", "6"))]}
    plan.apply()


def test_tables_made_in_the_plan_with_odd_names_and_no_key(user_db, plan):
    table = '"Odd ""t""; --"'
    plan.run(f'CREATE TABLE {table} ("a\'b\\" text, rowid integer)')
    (rows,) = plan.changed(f"INSERT INTO {table} VALUES ('<é&\\\n', 1), ('<é&\\\n', 1), ('z', 2)").values()
    assert rows == [(None, ("<é&\\\n", "1"))] * 2 + [(None, ("z", "2"))]
    assert plan.changed(f"UPDATE {table} SET rowid = 3 WHERE rowid = 2") == {'Odd "t"; --': [(("z", "2"), ("z", "3"))]}
    (rows,) = plan.changed(f"UPDATE {table} SET rowid = 4 WHERE rowid = 1").values()
    assert [old for old, _ in rows if old] == [("<é&\\\n", "1")] * 2
    assert plan.changed("CREATE TABLE copied AS SELECT name FROM items WHERE id = 1") == {"copied": [(None, ("bolt",))]}
    plan.run("CREATE TEMP TABLE scratch AS SELECT 7 AS n", "UPDATE items SET stock = (SELECT n FROM scratch)")
    plan.apply()
    assert user_db.rows(f"SELECT sum(rowid) FROM {table}") == [(11,)]
    assert user_db.rows("SELECT sum(stock) FROM items") == [(21,)]


def test_schema_changes(user_db, plan):
    def lines(sql):
        return [line.replace("public.", "") for line in plan.effect(sql).schema_changes]

    assert lines("ALTER TABLE items ADD COLUMN email text") == ["added column items.email text"]
    assert lines("ALTER TABLE items RENAME COLUMN email TO mail") == ["renamed column items.email to items.mail"]
    assert lines("ALTER TABLE items DROP COLUMN name") == ["dropped column items.name"]
    assert lines("CREATE TABLE t (a integer NOT NULL)") == ["created table t", "added column t.a integer not null"]
    (index,) = lines("CREATE INDEX by_a ON t (a)")
    assert index.startswith("created index by_a ")
    assert lines("ALTER TABLE t RENAME TO u") == ["renamed table t to u"]
    assert lines("DROP TABLE u") == ["dropped table u", "dropped index by_a"]
    assert lines("CREATE VIEW v AS SELECT id FROM items")[0].startswith("created view v")
    assert lines("DROP VIEW v") == ["dropped view v"]
    assert user_db.objects() == ["items"]
    plan.apply()
    assert user_db.rows("SELECT * FROM items WHERE id = 1") == [(1, 10, None)]


def test_a_dropped_table_shows_its_rows_or_if_many_their_number(user_db, new_plan):
    assert new_plan().changed("DROP TABLE IF EXISTS items") == {"items": [(BOLT, None), (NUT, None), (GEAR, None)]}
    plan = new_plan(rows=2)
    (table,) = plan.effect("DROP TABLE items").tables
    assert len(table.rows) == 0
    assert table.unlisted_row_count == 3
    user_db.do("UPDATE items SET stock = 1 WHERE id = 1")
    assert "would now remove other rows" in plan.conflict().reason
    user_db.do("UPDATE items SET stock = 10 WHERE id = 1")
    plan.apply()
    assert user_db.objects() == []


def test_a_query_is_not_journalled(user_db, plan):
    plan.run("WITH t AS (SELECT (replace(name, 'a', 'b')) FROM items) SELECT * FROM t", "EXPLAIN DELETE FROM items")
    plan.run("(SELECT * FROM items) FOR NO KEY UPDATE" if user_db.is_postgresql else "PRAGMA journal_mode")
    assert plan.run("SELECT id, name, NULL AS \"no\", 'a\nb' AS t FROM items WHERE id < 3 ORDER BY id") == (
        "id | name | no   | t\n---+------+------+-----\n1  | bolt | NULL | a\\nb\n2  | nut  | NULL | a\\nb\n(2 rows)\n"
    )
    assert plan.run("SELECT id FROM items WHERE id = 99") == "id\n--\n(0 rows)\n"
    assert plan.journal() == []


def test_output_says_what_changed_after_the_rows_returned(plan):
    output = plan.run("UPDATE items SET stock = 1 WHERE id = 1 RETURNING name")
    assert output.replace("public.", "") == "name\n----\nbolt\n(1 row)\nitems: 1 row updated\n"


def test_output_is_bounded(plan):
    numbers = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000) "
    result = plan.attempt(numbers + "SELECT i FROM n")
    assert result.output_truncated
    assert result.output.endswith(b"(3,000 rows, the first 1,000 shown)\n")
    result = plan.attempt(numbers + f"SELECT '{'界' * 5000}' AS wide FROM n")
    assert result.output_truncated
    assert len(result.output) < 1 << 20
    assert plan.sandbox.check(numbers + "SELECT i FROM n", 20).rows.truncated


@only_postgresql
def test_ctes_functions_views_and_blocks(user_db, plan):
    user_db.do(
        """CREATE TABLE gone (LIKE items); CREATE VIEW stocked AS SELECT * FROM items WHERE stock > 0;
        CREATE FUNCTION take() RETURNS int LANGUAGE sql AS 'UPDATE items SET stock = 9 WHERE id = 1 RETURNING 1'"""
    )
    moved = "WITH d AS (DELETE FROM items WHERE id = 2 RETURNING *) INSERT INTO gone SELECT * FROM d"
    assert plan.changed(moved) == {"gone": [(None, NUT)], "items": [(NUT, None)]}
    assert plan.changed("SELECT take()") == {"items": [(BOLT, ("1", "bolt", "9"))]}
    assert plan.changed("DELETE FROM stocked WHERE id = 1") == {"items": [(("1", "bolt", "9"), None)]}
    block = """DO $$ BEGIN
        UPDATE items SET stock = 6; UPDATE items SET stock = 7; RAISE NOTICE 'halfway';
        BEGIN DELETE FROM gone; PERFORM 1 / 0; EXCEPTION WHEN OTHERS THEN END; END $$"""
    assert plan.changed(block) == {"items": [(GEAR, ("3", "gear", "7"))]}
    assert plan.run(block).startswith("NOTICE: halfway\n")
    plan.apply()


@only_postgresql
def test_values_have_one_spelling_whatever_the_plan_has_set(plan):
    plan.run("CREATE TABLE t (k int[] PRIMARY KEY, j json, at timestamptz, b bytea, f float8)", "CREATE TABLE bare ()")
    plan.run("SET timezone = 'Asia/Tokyo'", "SET datestyle = German", "SET extra_float_digits = -5")
    row = ("{1,2}", '{"a": "<b>"}', "2020-01-01 00:00:00+00", "\\x00ff", "0.30000000000000004")
    plan.run("""INSERT INTO t VALUES ('{1,2}', '{"a": "<b>"}', '2020-01-01 09:00', '\\x00ff', 0.1::float8 + 0.2)""")
    assert plan.changed("UPDATE t SET f = 1") == {"t": [(row, (*row[:-1], "1"))]}
    assert plan.changed("INSERT INTO bare DEFAULT VALUES") == {"bare": [(None, ())]}
    plan.apply()


@only_postgresql
def test_truncate_and_partitions(user_db, plan):
    user_db.do(
        """CREATE TABLE events (id int, day int) PARTITION BY RANGE (day);
        CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10); CREATE TABLE late (day int, id int);
        ALTER TABLE events ATTACH PARTITION late FOR VALUES FROM (10) TO (20); INSERT INTO events VALUES (1, 1)"""
    )
    assert plan.changed("INSERT INTO events VALUES (2, 12)") == {"events": [(None, ("2", "12"))]}
    assert plan.changed("UPDATE events SET day = 15 WHERE id = 1") == {
        "events": [(("1", "1"), None), (None, ("1", "15"))]
    }
    assert plan.changed("TRUNCATE events") == {"events": [(("2", "12"), None), (("1", "15"), None)]}
    assert plan.changed("DO $$ BEGIN TRUNCATE items; INSERT INTO items VALUES (7, 'new', 0); END $$") == {
        "items": [(BOLT, None), (NUT, None), (GEAR, None), (None, ("7", "new", "0"))]
    }
    plan.apply()
    assert user_db.rows("SELECT id FROM items UNION ALL SELECT id FROM events") == [(7,)]


@pytest.mark.slow
@only_postgresql
def test_every_kind_of_definition_is_journalled_and_applied(user_db, plan):
    for sql, expected in {
        "CREATE SCHEMA app": "created schema app",
        "CREATE TYPE app.mood AS ENUM ('ok')": "added enum value mood.ok",
        "CREATE EXTENSION citext": "created extension citext",
        "ALTER TABLE items ALTER stock TYPE bigint": "changed column public.items.stock to bigint",
        "ALTER TABLE items ALTER stock SET DEFAULT 1": "added default of public.items.stock 1",
        "ALTER TABLE items ADD CONSTRAINT ok CHECK (stock >= 0)": "added constraint ok on public.items CHECK",
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT CASE WHEN true THEN 2 END; END": "public.f ()",
        "CREATE OR REPLACE FUNCTION f() RETURNS int RETURN 3": "changed function public.f",
        "CREATE RULE r AS ON DELETE TO items DO ALSO (SELECT 1; SELECT 2)": "created rule r on public.items",
        "CREATE POLICY p ON items USING (id > 0)": "created policy p on public.items using (id > 0)",
        "GRANT SELECT ON items TO PUBLIC": "changed table public.items to with privileges",
        "CREATE MATERIALIZED VIEW m AS SELECT * FROM items": "filled the materialized view m",
        "REFRESH MATERIALIZED VIEW m": "filled the materialized view m",
        "COMMENT ON TABLE items IS 'parts'": "changed the system catalogs, by COMMENT",
        "SELECT lo_create(0)": "changed the system catalogs, by SELECT",
        "NOTIFY news": "queued a notification",
        "SET search_path = app": "set search_path to app",
        "SET app.tenant = 4": "changed a setting",
        "CREATE TABLE t AS SELECT current_setting('app.tenant') AS tenant": "created table app.t",
    }.items():
        entry = plan.effect(sql)
        assert expected in "\n".join([*entry.schema_changes, *entry.notes]), sql
    plan.apply()
    assert user_db.rows("SELECT tenant, f(), obj_description('items'::regclass) FROM app.t") == [("4", 3, "parts")]


@only_postgresql
def test_a_small_change_to_a_large_table_reads_little_of_it(user_db, plan):
    user_db.do(
        """CREATE TABLE big (id int PRIMARY KEY, n int); INSERT INTO big SELECT i, 0 FROM generate_series(1, 30000) i;
        CREATE TABLE child (id int REFERENCES big ON DELETE CASCADE); INSERT INTO child SELECT id FROM big;
        CREATE INDEX ON child (id); ANALYZE"""
    )
    blocks = (
        "SELECT pg_stat_get_xact_blocks_fetched('big'::regclass) + pg_stat_get_xact_blocks_fetched('child'::regclass)"
    )
    plan.run("INSERT INTO big VALUES (0, 0)", "UPDATE big SET n = 1 WHERE id = 5")
    assert plan.changed("DELETE FROM big WHERE id = 7") == {"big": [(("7", "0"), None)], "child": [(("7",), None)]}
    assert int(plan.rows(blocks)[0][0]) < 60  # The tables have 266 pages.
    hidden = "DO $$ BEGIN DELETE FROM child WHERE id IN (1, 15000); END $$"
    assert plan.changed(hidden) == {"child": [(("1",), None), (("15000",), None)]}


@only_sqlite
def test_replace_generated_columns_odd_values_and_tables_without_rowid(user_db, plan):
    plan.run(
        "CREATE TABLE t (k text UNIQUE, loud AS (upper(k)), v)",
        "INSERT INTO t VALUES ('a', x'00ff')",
        "CREATE TABLE w (v, k PRIMARY KEY) WITHOUT ROWID",
        "INSERT INTO w VALUES (1, 'a')",
    )
    assert plan.changed("REPLACE INTO t VALUES ('a', CAST(x'61ff00' AS text))") == {
        "t": [(("a", "A", "\\x00ff"), None), (None, ("a", "A", "a\\xff\\x00"))]
    }
    assert plan.changed("REPLACE INTO w VALUES (2.5, 'a')") == {"w": [(("1", "a"), ("2.5", "a"))]}
    assert "cannot be listed" in plan.effect("INSERT INTO w VALUES (CAST(x'ff' AS text), 'b')").notes[0]
    assert "CAST" in plan.fails("SELECT v FROM t")
    plan.apply()
    assert user_db.rows("SELECT count(*) FROM w") == [(2,)]


@only_sqlite
def test_virtual_tables_triggers_and_pragmas_are_journalled_and_applied(user_db, plan):
    plan.run("CREATE VIRTUAL TABLE notes USING fts5(body)")
    assert plan.changed("INSERT INTO notes VALUES ('hello')") == {"notes_content": [(None, ("1", "hello"))]}
    plan.run("CREATE TRIGGER t AFTER DELETE ON items BEGIN SELECT CASE WHEN 1 THEN 2 END; DELETE FROM notes; END;")
    assert plan.effect("PRAGMA user_version = 4").notes == ["changed user_version from 0 to 4"]
    assert plan.effect("ANALYZE").notes == ["ran ANALYZE"]
    assert plan.effect("REINDEX").notes == ["ran REINDEX"]
    assert "stock" in plan.run("PRAGMA table_info(items)")
    plan.apply()
    assert user_db.rows("SELECT body FROM notes('hello')") == [("hello",)]
    assert user_db.rows("PRAGMA user_version") == [(4,)]


def test_a_table_whose_name_has_other_capitals_shows_its_rows_when_dropped(plan):
    plan.run("CREATE TABLE Ärger AS SELECT 1 AS n")
    assert plan.changed("DROP TABLE ÄRGER") == {"Ärger": [(("1",), None)]}


@only_postgresql
def test_rows_are_all_found_whatever_their_keys(user_db, plan):
    user_db.do(
        """CREATE TABLE deferred (k int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text);
        CREATE TABLE wide (k bigint, v int, PRIMARY KEY (k) INCLUDE (v)); INSERT INTO wide VALUES (1), (5000000000);
        CREATE TABLE narrow (k int REFERENCES wide ON DELETE CASCADE); INSERT INTO narrow VALUES (1)"""
    )
    assert plan.changed("INSERT INTO deferred VALUES (1, 'a'), (1, 'b')") == {
        "deferred": [(None, ("1", "a")), (None, ("1", "b"))]
    }
    assert len(plan.changed("UPDATE wide SET k = k + 1 WHERE k > 1")["wide"]) == 1
    assert plan.changed("DELETE FROM wide") == {
        "narrow": [(("1",), None)],
        "wide": [(("1", None), None), (("5000000001", None), None)],
    }


@only_sqlite
def test_a_view_may_come_before_its_table_and_a_dropped_search_index_shows_its_rows(plan):
    plan.run("CREATE VIEW v AS SELECT * FROM notes", "CREATE VIRTUAL TABLE notes USING fts5(body)")
    plan.run("INSERT INTO notes VALUES ('hello')")
    assert plan.rows("SELECT * FROM v") == [("hello",)]
    assert plan.changed("DROP TABLE notes") == {"notes_content": [(("1", "hello"), None)]}


def test_a_table_can_be_named_with_its_schema(user_db, plan):
    table = f'{"public" if user_db.is_postgresql else "main"} . "items"'
    assert plan.changed(f"DELETE FROM {table} WHERE id < 3") == {"items": [(BOLT, None), (NUT, None)]}
    assert plan.changed(f"DROP TABLE {table}") == {"items": [(GEAR, None)]}
    plan.apply()


def test_the_row_limit_holds_for_all_of_a_statements_tables_together(user_db, new_plan):
    user_db.do(
        "CREATE TABLE parts (item integer REFERENCES items ON DELETE CASCADE); INSERT INTO parts VALUES (1), (2)"
    )
    for limit, summarised in ((3, True), (4, False)):
        plan = new_plan(rows=limit)
        tables = plan.effect("DELETE FROM items WHERE id < 3").tables
        assert [table.HasField("digest") for table in tables] == [summarised, summarised]
        plan.restore({})
