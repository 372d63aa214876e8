"""The flags for rehearsals, and the database that the short commands remember."""

import os
import re
import shlex
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from takeback.plan.v1.plan_pb2 import Plan, PlanSandbox
from takeback.type.v1.workspace_pb2 import PhaseProgress
from takeback_client.cli.hints import database_hint
from takeback_client.presentation.copies import copies_of, phases_so_far
from tests.support.postgres import free_port

PASSWORD = "hunter2-0f-the-shop"


@pytest.fixture
def url(postgres):
    url = postgres.new_database().replace("postgres@", f"postgres:{PASSWORD}@")
    query(url, "CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'Ada'), (2, 'Bo')")
    return url


def query(url, sql):
    with psycopg.connect(url, autocommit=True) as database:
        cursor = database.execute(sql)
        return cursor.fetchall() if cursor.description else None


def psql(cli, sql, *flags, **more):
    return cli("do", *flags, "--", "psql", "-XAtc", sql, **more)


def suggested(outcome, words):
    [command] = re.findall(rf"^  takeback (.*{words}.*?)  ", outcome.err, re.MULTILINE)
    return shlex.split(command)


def test_a_rehearsed_resource_says_what_is_copied_and_can_be_refreshed(cli, app, url):
    add = ("resource", "add", "db", url)
    assert cli.refusal(*add, "--schema-only").endswith("Pass --strategy rehearsal.")
    assert cli.refusal(*add, "--strategy", "rehearsal", "--seed-from", "x").startswith("--seed-from is not a")
    narrow = cli(*add, "--strategy", "rehearsal", "--seed-from", url, "--schema-only")
    assert "Plans will copy the schema" in narrow.err
    shown = cli("resource", "show", "db").out
    assert "schema_only: true" in shown
    wide = cli(*add, "--strategy", "rehearsal", "--update")
    assert re.search("Plans will copy all the data of postgresql://.* into Takeback's store", wide.err)
    assert re.search(r"add: --seed-from \S+ --schema-only\n", wide.err)
    assert PASSWORD not in narrow.out + narrow.err + shown + wide.err
    assert cli.json("resource", "refresh", "db") == {"name": "local/db", "refreshed": True}
    assert "not a PostgreSQL database" in cli.refusal("resource", "refresh", "app")


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["do", "--schema-only", "true"], "need --database"),
        (["do", "--database", "", "true"], "--database takes a URL"),
        (["do", "--database", f"postgresql://a:{PASSWORD}@[::1/b", "true"], "--database takes a URL"),
        (["shell", "--database", "postgres:///a", "--seed-from", f"mysql://a:{PASSWORD}@b"], "--seed-from takes a URL"),
        (["agent", "--database", "postgres:///a", "--plan", "7QK2", "true"], "does not go with --plan"),
        (["database", "--forget", "--refresh"], "not both"),
        (["apply", "--allow-drift", "nan"], "not a percentage"),
        (["apply", "--allow-drift", "-1"], "not a percentage"),
    ],
)
def test_wrong_flags_are_refused_without_repeating_a_url(offline, words, problem):
    refusal = offline.refusal(*words, status=2)
    assert problem in refusal
    assert PASSWORD not in refusal


def test_a_plan_without_a_database_says_how_to_get_one(cli, here):
    nowhere = f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/shop"
    assert PASSWORD not in psql(cli, "SELECT 1", "--database", nowhere, status=125).err
    assert cli.json("database") == {"folder": str(here), "database": None}
    assert "No database is remembered" in cli.refusal("database", "--refresh")
    assert "with --database URL" in psql(cli, "SELECT 1", status=2).err
    assert "has no database" in psql(cli, "SELECT 1", "--database", nowhere, status=2).err
    assert "--strategy rehearsal" in database_hint(b"Error: connect ECONNREFUSED 127.0.0.1:5432", is_short=False)
    assert database_hint(b"Error: connect ECONNREFUSED 127.0.0.1:6379", is_short=False) == ""


def test_a_copys_age_and_the_committed_phases_in_words():
    sandbox = PlanSandbox(resource="db", seed_time=datetime.now(UTC) - timedelta(hours=3, minutes=5))
    plan = Plan(sandboxes=[sandbox], apply_phases=PhaseProgress(committed=1, count=3, next_in_doubt=True))
    assert copies_of(plan, ".") == ["of db, made 3 hours ago. `takeback plan rebase .` makes a new one."]
    assert phases_so_far(plan) == "1 of 3 committed, and perhaps all or part of the next"


@pytest.mark.slow
def test_a_database_is_named_once_and_every_short_command_works_with_it(cli, here, url, shared_stack):
    started = psql(cli, "ALTER TABLE users ADD note text", "--database", url)
    assert "into Takeback's store" in started.err
    assert re.search(r"a copy of shop-db, made .* `takeback plan rebase \.`", started.err)
    psql(cli, "UPDATE users SET note = 'new'", "--database", url)
    assert "has another database" in psql(cli, "SELECT 1", "--database", url, "--schema-only", status=2).err
    assert "--replay" in cli.refusal("undo", "psql -XAtc 'ALTER")
    cli("shell", "bash", stdin=b"psql -XAtc 'DELETE FROM users' > main.py\n")
    cli("undo")
    assert psql(cli, "SELECT note FROM users").out == "new\nnew\n"
    psql(cli, "DROP TABLE users", "--name", "drop")
    cli("back", "drop")
    cli("do", "touch", "added")
    assert [each["path"] for each in cli.json("diff", "added")["changes"]] == ["shop/added"]
    assert cli("diff", "--name-only").out == "added\nshop-db/00000001.json\nshop-db/00000002.json\n"
    assert re.search("Copy +of shop-db, made ", cli("plan", "status", ".").out)
    seen = [started, cli("log"), cli("database"), cli("plan", "audit", ".", "--format", "json")]
    assert "The open plan has a copy of shop-db" in seen[2].err
    assert PASSWORD not in "".join(each.out + each.err for each in seen)
    holders = [path for path in shared_stack.home.rglob("*.db*") if PASSWORD.encode() in path.read_bytes()]
    assert {path.name.partition(".")[0] for path in holders} == {"sandbox"}

    query(url, "INSERT INTO users VALUES (3, 'Cy')")
    drifted = cli("apply", "--yes", status=1)
    assert suggested(drifted, "rebase")[:2] == ["plan", "rebase"]
    assert suggested(drifted, "--allow-drift")[-1] == "50"
    assert "revert" not in cli(*suggested(drifted, "--allow-drift"), "--yes").err
    assert query(url, "SELECT count(note) FROM users") == [(3,)]
    assert os.path.exists("added")

    cli("database", "--refresh")
    assert psql(cli, "SELECT count(note) FROM users").out == "3\n"
    assert cli.json("database", "--forget")["database"] is None
    assert psql(cli, "SELECT 1").out == "1\n"
    cli("discard")
    [copies] = [part for part in cli.json("clean")["parts"] if part["name"] == "rehearsals"]
    assert copies["bytes_before"] > 1_000_000 > copies["bytes"]
    assert "with --database URL" in psql(cli, "SELECT 1", status=2).err


@pytest.mark.slow
def test_an_apply_in_phases_is_asked_for_and_says_how_far_it_has_got(cli, here, url):
    psql(cli, "ALTER TABLE users ADD note text", "--database", url)
    psql(cli, "CREATE INDEX CONCURRENTLY ON users (note)")
    psql(cli, "INSERT INTO users VALUES (3, 'Cy')")
    asked = cli("apply", stdin=b"y\n", terminal=True, status=1).err
    assert "pass --in-phases" in asked
    assert "[y/N]" not in asked
    refused = cli("apply", "--yes", "--allow-drift", "2.5%", status=1)
    assert suggested(refused, "apply")[-3:] == ["--allow-drift", "2.5", "--in-phases"]

    query(url, "INSERT INTO users VALUES (3, 'Di')")
    stopped = cli("apply", "--yes", "--in-phases", status=1)
    assert "2 of 3 phases" in stopped.err
    status = cli("plan", "status", ".")
    assert re.search("stopped part way\n.*Apply's phases +2 of 3 committed\n", status.out, re.DOTALL)
    query(url, "DELETE FROM users WHERE id = 3")
    cli(*suggested(status, "apply"), "--yes")
    assert query(url, "SELECT name, note FROM users WHERE id = 3") == [("Cy", None)]


@pytest.mark.slow
def test_after_a_conflict_the_advice_can_be_typed_as_it_stands(cli, here, url):
    script = """psql -Xc "INSERT INTO users VALUES ($(psql -XAtc 'SELECT max(id) + 1 FROM users'), 'Cy')" """
    cli("do", "--name", "add", "--database", url, "--", "sh", "-c", script)
    query(url, "INSERT INTO users VALUES (3, 'Di')")
    conflict = cli("apply", "--yes", status=1)
    assert "plan correct" not in conflict.err
    rebased = cli(*suggested(conflict, "rebase"))
    assert re.search(r"Run again: 1 decision\n  \w+  add\n", rebased.out)
    cli("apply", "--yes")
    assert query(url, "SELECT id FROM users WHERE name = 'Cy'") == [(4,)]
