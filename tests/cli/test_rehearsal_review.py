"""What a reviewer sees of a rehearsal: in the terminal, in the patch and on the page."""

import io
import re

import psycopg
import pytest

from takeback.type.v1.change_pb2 import Change, Entry
from takeback.type.v1.statement_pb2 import (
    COMMIT_NEED_AFTER,
    COMMIT_NEED_ALONE,
    Cell,
    Rehearsal,
    RehearsedStatement,
    Row,
    RowChange,
    Statement,
    TableChange,
    TableLock,
)
from takeback_checkpoint.patch.statements import outlook_text, statement_text
from takeback_client import Client
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.rehearsals import show_outlooks
from takeback_client.cli.views.statements import show_statement
from takeback_client.mcp.tools import TOOLS
from takeback_shared.contracts.rehearsals import HeldLock, describe_seconds, outlook_of
from tests.integrations.parsed_page import ParsedPage
from tests.support.sandboxes import git

SHOP = """
CREATE TABLE users (id serial PRIMARY KEY, email text, fax text);
INSERT INTO users (email, fax) SELECT 'U' || n || '@example.com', '<b>' || n FROM generate_series(1, 2000) n;
CREATE TABLE orders (id serial PRIMARY KEY, note text);
"""
MIGRATION = """
SELECT count(*) FROM users;
ALTER TABLE users DROP COLUMN fax;
UPDATE users
SET email = lower(email);
INSERT INTO orders (note) VALUES ('<script>\x1b[2J' || now()) RETURNING gen_random_uuid();
CREATE INDEX CONCURRENTLY by_email ON users (email);
"""


def ran(sql, seconds=0.0, locks=(), **more):
    statement = RehearsedStatement(sql=sql, locks=[TableLock(table=each[0], mode=each[1]) for each in locks], **more)
    statement.times = statement.times or 1
    statement.duration.FromMilliseconds(int(seconds * 1000))
    return statement


def entry(*statements, unlisted=0, **more):
    return Statement(rehearsal=Rehearsal(statements=statements, unlisted_count=unlisted), **more)


def drawn(statement):
    stream = io.StringIO()
    show_statement(Screen(stream), Change(resource="db", path=b"00000001.json", new_entry=Entry()), statement)
    return stream.getvalue()


def in_patch(statement):
    return b"".join(statement_text("db", b"00000001.json", statement, withdrawn=False)).decode()


def test_a_lock_is_held_through_later_decisions_and_queries_until_a_commit():
    first = entry(ran("UPDATE a", 1, [("a", "ROW EXCLUSIVE")]), ran("ALTER TABLE a", 2, [("a", "ACCESS EXCLUSIVE")]))
    second = entry(
        ran("SELECT", 4, is_query=True),
        ran("CREATE INDEX ON b", 8, [("b", "SHARE"), ("a", "ROW EXCLUSIVE")], commit=COMMIT_NEED_AFTER),
        ran("UPDATE d", 16, [("d", "ROW EXCLUSIVE")]),
        ran("CREATE INDEX CONCURRENTLY ON c", 32, [("c", "SHARE UPDATE EXCLUSIVE")], commit=COMMIT_NEED_ALONE),
        ran("ALTER TABLE a", 0.5, [("a", "ACCESS EXCLUSIVE")]),
    )
    outlook = outlook_of([first, second])
    assert outlook.locks == [
        HeldLock("a", "ACCESS EXCLUSIVE", 14),
        HeldLock("b", "SHARE", 8),
        HeldLock("c", "SHARE UPDATE EXCLUSIVE", 32),
        HeldLock("d", "ROW EXCLUSIVE", 16),
    ]
    assert [lock.stops_traffic for lock in outlook.locks] == [True, True, False, False]
    assert outlook.phases == [
        "3 statements in 11.0 s, up to: CREATE INDEX ON b",
        "1 statement in 16.0 s: UPDATE d",
        "1 statement in 32.0 s, outside any transaction: CREATE INDEX CONCURRENTLY ON c",
        "1 statement in 500 ms: ALTER TABLE a",
    ]
    assert outlook_of([first]).phases == []
    assert list(map(describe_seconds, (0.0004, 0.9999, 600))) == ["<1 ms", "1.0 s", "10 min"]


def test_samples_come_with_the_true_count_and_an_unread_cell_is_neither_null_nor_a_change():
    old = Row(cells=[Cell(text="1"), Cell(unknown=True), Cell()])
    new = Row(cells=[Cell(text="1"), Cell(text="b"), Cell(text="c")])
    unread = Row(cells=[Cell(unknown=True)] * 3)
    rows = [RowChange(old_row=old, new_row=new), RowChange(old_row=old), RowChange(old_row=unread, new_row=new)]
    sampled = TableChange(table="t", columns=["id", "x", "y"], rows=rows, unlisted_updated_count=99_998)
    counted = TableChange(table="u", unlisted_inserted_count=7, unlisted_updated_count=8)
    update = ran("UPDATE t SET x = $1, y = $2", 1.7, times=3, row_count=100_000, parameters=[Cell(text="b"), Cell()])
    backfill = entry(update, tables=[sampled, counted])
    for text in (drawn(backfill), in_patch(backfill)):
        assert "3 times; 100,000 rows; first with $1 = 'b', $2 = NULL" in text
        assert "100,000 rows updated, 1 row deleted, 3 shown, some earlier values not read" in text
    assert re.search(r"~ +'1' +'b' +NULL → 'c'\n +- +'1' +\(not read\) +NULL\n", drawn(backfill))
    assert "u: 7 rows inserted, 8 rows updated, too many to list" in drawn(backfill)
    assert "#   - '1', (not read), NULL\n" in in_patch(backfill)
    assert "NULL\n#   ~ '1', 'b', 'c'\n" in in_patch(backfill)
    assert "#   + 7 rows, not listed\n#   ~ 8 rows, not listed\n" in in_patch(backfill)


def test_many_statements_get_a_line_each_and_the_unlisted_ones_are_owned_up_to():
    creations = [
        ran(f"-- A table\nCREATE TABLE t{n} (\n{'a int, ' * 50})", locks=[(f"t{n}", "SHARE")]) for n in range(1500)
    ]
    many = entry(*creations, ran("INSERT INTO log", times=190), unlisted=12)
    lines = drawn(many).splitlines()
    assert lines[1] == "  1,500 CREATE TABLE, 190 INSERT"
    assert len(lines) < 1510
    assert max(map(len, lines)) <= 160
    assert in_patch(many).count("a int") == 1500 * 50
    for text in (drawn(many), in_patch(many)):
        assert "! 12 more statements ran, too many to list." in text
    brief = io.StringIO()
    show_outlooks(Screen(brief), {"db": outlook_of([many])}, in_brief=True)
    assert "Apply to db: 1,702 statements" in brief.getvalue()
    assert "\n    and 1,490 more\n  These locks and times leave out" in brief.getvalue()
    assert b"! These locks and times leave out" in b"".join(outlook_text("db", [many]))


@pytest.mark.parametrize(("tables", "is_folded"), [(2, False), (20, True)])
def test_a_long_schema_difference_only_counts_what_new_tables_are_made_of(tables, is_folded):
    lines = ["added column public.users.note text", "dropped index public.t0_old"]
    for name in (f"public.t{number}" for number in range(tables)):
        lines += [
            f"created table {name} owned by me",
            f"added column {name}.id integer",
            f"created index {name}_pkey ON {name} USING btree (id)",
            f"added constraint a_check on {name} CHECK (id > 0)",
        ]
    text = drawn(entry(schema_changes=lines))
    assert all(line in text for line in lines[:3])
    assert [line in text for line in lines[3:6]] == [not is_folded] * 3
    assert ("the new tables' 60 columns, indexes and constraints" in text) == is_folded


def test_a_statement_cannot_pass_for_the_patchs_own_words():
    assert "#   | > 1 ms\n#   | ~ 0 rows\n#   > <1 ms\n" in in_patch(entry(ran("DO '\n> 1 ms\n~ 0 rows")))


@pytest.mark.slow
def test_every_form_of_the_review_shows_a_real_migration(cli, app, postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    url = postgres.new_database()
    with psycopg.connect(url) as database:
        database.execute(SHOP)
    cli("resource", "add", "a-db", url, "--strategy", "rehearsal")
    cli("project", "create", "shop", "--resource", "a-db", "app")
    plan = cli.json("plan", "open", "shop")["plan_id"]
    script = 'printf %s "$0" | tee migration.sql | psql -v ON_ERROR_STOP=1'
    decision = cli.json("plan", "step", plan, "--", "sh", "-c", script, MIGRATION)["decision_id"]

    patch = cli("plan", "diff", plan)
    (tmp_path / "patch").write_bytes(patch.raw)
    git(app, "apply", "--check", tmp_path / "patch")
    cli("plan", "report", plan, "--output", "page.html")
    page = ParsedPage((tmp_path / "page.html").read_text()).pane("review")
    on_terminal = cli("plan", "diff", plan, terminal=True).out
    asked = cli("plan", "apply", plan, stdin=b"n\n", terminal=True, status=1).err
    chosen = cli("plan", "apply", plan, "--patch", stdin=b"q\n", status=1).err
    stat = cli("plan", "diff", plan, "--stat").out
    whole = [patch.out, page, on_terminal, asked, chosen, cli("plan", "explain", decision).out]
    for text in whole:
        assert "a-db: entry 1" in text
        assert "ALTER TABLE users DROP COLUMN fax" in text
        assert "1 statement that only read" in text
        assert "has values assigned at Apply" in text
        assert re.search(r"2,000 rows updated, \d+ shown", text)
    for text in [*whole, stat]:
        assert re.search(r"Apply to a-db: 4 statements in .*, 1 row inserted, 2,000 rows updated", text)
        assert "public.users.fax: 2,000 values lost, such as '<b>" in text
        assert "A client was given random values" in text
        assert re.search(r"public.users:? +ACCESS EXCLUSIVE +blocks reads and writes for (about \d|a moment)", text)
        assert "outside any transaction: CREATE INDEX CONCURRENTLY by_email" in text
    assert "\x1b[2J" not in on_terminal + asked + page
    assert re.search(r"a-db/00000001.json +\| 4 statements", stat)
    for alert in ("loses or converts data in a-db", "takes exclusive locks in a-db", "to a-db needs 2 phases"):
        assert f"Apply {alert}" in page
    assert "--in-phases" in page

    with Client() as client:
        told = {name: TOOLS[name].call({}, client, client.plan(plan)) for name in ("status", "diff")}
    assert "a-db is a private copy. Commands reach it through DATABASE_URL" in told["status"].note
    assert told["diff"].content == patch.out
