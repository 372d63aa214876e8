import tempfile

import psycopg
import pytest

from tests.support.cli import ROOT, files_in, make_app
from tests.support.sandboxes import git

RENAME = ROOT / "examples" / "rename-module.yaml"


@pytest.mark.slow
@pytest.mark.parametrize("repository", [True, False])
def test_run_review_roll_back_execute_and_apply(cli, tmp_path, repository):
    folder = make_app(tmp_path / "some-repo", repository=repository)
    before = files_in(folder)
    ran = cli.json("run", RENAME, "./some-repo", "--arg", "new_name=helpers")
    plan = ran["plan_id"]
    assert (ran["phase"], ran["state"], ran["sandboxes"][0]["resource"]) == ("execute", "complete", "some-repo")
    assert files_in(folder) == before

    tree = cli.json("plan", "tree", plan[-6:].lower())
    steps = [each for each in tree if each["type"] == "tool_invocation"]
    assert [(each["name"], each["exit_code"]) for each in steps] == [("move", 0), ("fix imports", 0), ("note", 0)]
    assert tree[0]["parent_id"] is None
    diff = cli.json("plan", "diff", plan)
    assert {each["path"]: each["kind"] for each in diff["changes"]} == {
        "some-repo/NOTES.md": "added",
        "some-repo/helpers.py": "added",
        "some-repo/main.py": "modified",
        "some-repo/util.py": "deleted",
    }

    target = next(
        each["checkpoint_id"]
        for each in cli.json("checkpoint", "list", plan)
        if (each["type"], each["decision_id"]) == ("before_decision", steps[1]["decision_id"])
    )
    assert cli.json("plan", "rollback", plan, target)["changed_paths"] == ["some-repo/NOTES.md", "some-repo/main.py"]
    assert cli.json("plan", "execute", plan)["state"] == "complete"
    assert "nothing to start" in cli("plan", "execute", plan).err
    assert cli.json("plan", "apply", plan, "--yes")["receipt"]["applied_by"] == "tester"
    assert (folder / "main.py").read_text() == "import helpers\n\nprint(helpers.double(21))\n"
    assert not (folder / "util.py").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("stack")
def test_run_works_again_on_any_folder_and_never_applies(cli, tmp_path):
    folders = [make_app(tmp_path / place / "my app", repository=False) for place in "ab"]
    (folders[1] / "other.py").write_text("from util import double\n")
    for folder in (*folders, folders[0]):
        shown = cli("run", RENAME, folder, "--arg", "new_name=helpers", "--automation-profile", "full-auto")
        assert "+import helpers" in shown.out
        assert ("+from helpers import double" in shown.out) == (folder == folders[1])
        assert shown.err.count("✓") == 3
        assert (folder / "util.py").exists()
    assert len(cli.json("resource", "list")) == 2
    assert {plan["action"] for plan in cli.json("plan", "list")} == {"local/rename-module"}


def test_run_never_overwrites_a_stored_action(cli, tmp_path, file_of):
    make_app(tmp_path / "app")
    stored = cli.json("action", "create", "--config", file_of(name="job", steps=[{"shell": "touch old"}]))
    assert "b/new" in cli("run", file_of(name="job", steps=[{"shell": "touch new"}]), "app").out
    assert cli.json("action", "list") == [stored]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["app"], "new_name"), (["missing"], "missing"), (["app", "--strategy", "git_worktree"], "git")],
)
def test_a_run_that_is_refused_leaves_nothing(cli, tmp_path, arguments, cause):
    make_app(tmp_path / "app", repository=False)
    plans_before = cli.json("plan", "list")
    assert cause in cli.refusal("run", RENAME, *arguments)
    assert [cli.json(kind, "list") for kind in ("resource", "project", "action")] == [[], [], []]
    assert cli.json("plan", "list") == plans_before


def test_a_run_that_fails_exits_with_1_and_says_where_to_look(cli, tmp_path):
    make_app(tmp_path / "app")
    shown = cli("run", RENAME, "app", "--arg", "new_name=x; touch y", status=1)
    assert "errored" in shown.out
    assert "takeback plan explain" in shown.err


@pytest.mark.slow
def test_a_detached_run_of_a_git_url_ends_as_a_branch(cli, tmp_path):
    origin = make_app(tmp_path / "origin")
    plan = cli.json("run", RENAME, f"file://{origin}", "--arg", "new_name=helpers", "--detach")["plan_id"]
    assert cli.json("plan", "watch", plan)[-1]["state"] == "complete"
    assert "on the branch renamed" in cli("plan", "apply", plan, "--yes", "--branch", "renamed").out
    assert "helpers.py" in git(origin, "ls-tree", "renamed")


@pytest.mark.slow
def test_the_demo_ends_with_an_applied_plan(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    result = cli.json("demo")
    assert result["state"] == "applied"
    assert git(result["repository"], "status", "--short") == "M greet.py"
    history = cli.json("plan", "tree", result["plan_id"], "--superseded")
    assert ("update the year", "reverted") in [(each["name"], each["status"]) for each in history]
    assert cli.json("resource", "list") == []


@pytest.mark.usefixtures("stack")
def test_the_demo_fails_if_what_it_claims_does_not_happen(cli, tmp_path, monkeypatch, file_of):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cli("invariant", "create", "--config", file_of(name="frozen", protect=["*"]))
    assert "The demo stopped" in cli("demo", status=1).err
    assert [plan["state"] for plan in cli.json("plan", "list")] == ["cancelled"]
    assert not list(tmp_path.glob("takeback-demo-*"))


@pytest.mark.slow
def test_code_and_schema_roll_back_and_apply_together(cli, tmp_path, postgres):
    folder = make_app(tmp_path / "app")
    url = postgres.new_database()

    def query(statement):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    query("CREATE TABLE users (id serial PRIMARY KEY, name text NOT NULL); INSERT INTO users (name) VALUES ('Ada')")
    cli("resource", "add", "app", "./app")
    cli("resource", "add", "db", url)
    cli("project", "create", "shop", "--resource", "app", "--resource", "db")
    cli("action", "create", "--config", ROOT / "examples" / "add-email-column.yaml")
    plan = cli.json("plan", "use", "add-email-column", "shop")["plan_id"]
    changes = cli.json("plan", "diff", plan)["changes"]
    assert [change["resource"] for change in changes] == ["app", "db", "db"]
    assert changes[1]["statement"]["sql"] == "ALTER TABLE users ADD COLUMN email text"
    assert "ada@example.com" in cli("plan", "diff", plan, terminal=True).out

    rolled = cli.json("plan", "rollback", plan, cli.json("checkpoint", "list", plan)[0]["checkpoint_id"])
    assert cli.json("plan", "diff", plan)["changes"] == []
    assert query("SELECT * FROM users") == [(1, "Ada")]
    assert not (folder / "models.py").exists()

    cli("plan", "rollback", plan, rolled["saved_checkpoint_id"])
    cli("plan", "execute", plan)
    cli("plan", "apply", plan, "--yes")
    assert query("SELECT * FROM users") == [(1, "Ada", "ada@example.com")]
    assert "email: str" in (folder / "models.py").read_text()
