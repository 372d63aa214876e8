"""`plan apply --path` and `--patch`, and `plan diff --path`, `--stat` and `--against`."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from takeback_local.main import main
from tests.support.cli import Stream, files_in
from tests.support.sandboxes import make_folder, walk

LINES = [f"{number}\n" for number in range(1, 31)]


def step(cli, plan, command):
    cli("plan", "step", plan, "--", "sh", "-c", command)


def left(cli, plan, *options):
    return [each["path"] for each in cli.json("plan", "diff", plan, *options)["changes"]]


@pytest.fixture
def edited(cli, app):
    """A plan with a new file, then a change of mode and two hunks, of which the first can be split, then a deletion."""
    (app / "text").write_text("".join(LINES))
    plan = cli.json("plan", "open", "app")["plan_id"]
    step(cli, plan, "mkdir a; echo 1 > a/new; sed -i '1s/$/x/; 3s/$/x/; 30s/$/x/' text; chmod +x text; rm util.py")
    return plan


def test_paths_are_shown_asked_about_and_applied(cli, app, edited):
    asked = cli("plan", "apply", edited, "--path", "a/", "--path", "app/util.py", stdin=b"y\n", terminal=True)
    assert "a/new" in asked.err
    assert "text" not in asked.err
    assert "Applied part" in asked.out
    assert left(cli, edited) == ["app/text"]
    assert "No change is at or below app/a." in cli("plan", "apply", edited, "--path", "a", "--yes", status=1).err
    assert cli.json("plan", "apply", edited, "--path", "text", status=1)["error"]["reason"] == "CONFIRMATION_NEEDED"
    applied = cli.json("plan", "apply", edited, "--path", ".", "--yes")
    assert applied["state"] == "applied"

    [receipt] = applied["partial_receipts"]
    cli("plan", "report", edited, "--output", "page.html")
    assert receipt["apply_id"] in (app.parent / "page.html").read_text()
    revert = cli.json("plan", "revert", edited, "--apply", receipt["apply_id"][-6:])["plan_id"]
    assert left(cli, revert) == ["app/a/new", "app/util.py"]


@pytest.mark.parametrize(
    ("answers", "lines", "executable", "rest"),
    [
        ("n ? what n s n y y n", [3, 30], False, ["app/a/new", "app/text", "app/util.py"]),
        ("y y d y", [], True, ["app/text"]),
        ("n n a n", [1, 3, 30], False, ["app/a/new", "app/text", "app/util.py"]),
        ("y n y q", [1, 3], False, ["app/text", "app/util.py"]),
    ],
)
@pytest.mark.slow
def test_patch_applies_what_the_answers_choose(cli, app, edited, answers, lines, executable, rest):
    outcome = cli("plan", "apply", edited, "--patch", stdin="\n".join(answers.split()).encode())
    assert ("print this help" in outcome.err) == ("?" in answers)
    assert (app / "text").read_text().split() == [f"{at}x" if at in lines else str(at) for at in range(1, 31)]
    assert bool((app / "text").stat().st_mode & 0o100) == executable
    assert left(cli, edited) == rest


def test_patch_writes_nothing_unless_the_answers_are_complete_and_choose_something(cli, app, edited, monkeypatch):
    before = walk(app)
    assert "answers ended" in cli("plan", "apply", edited, "-p", stdin=b"y\ny\n", status=1).err
    assert "nothing was chosen" in cli("plan", "apply", edited, "-p", stdin=b"n\nq\n", status=1).err
    assert "whole plan" in cli.refusal("plan", "apply", edited, "-p", "--branch", "part", status=2)

    class Keyboard:
        def __init__(self):
            self.buffer = self
            self.answers = [b"y\n"]

        def isatty(self):
            return True

        def readline(self):
            if not self.answers:
                raise KeyboardInterrupt
            return self.answers.pop()

    with monkeypatch.context() as patched:
        patched.setattr(sys, "stdin", Keyboard())
        patched.setattr(sys, "stderr", errors := Stream())
        assert main(["plan", "apply", edited, "-p"]) == 130
    assert b"Nothing was written" in errors.written()
    assert walk(app) == before
    assert cli.json("plan", "apply", edited, "-p", stdin=b"a\na\na\n")["state"] == "applied"


def test_patch_asks_nothing_of_a_plan_that_cannot_be_applied(cli, edited):
    cli("plan", "cancel", edited)
    assert "it is cancelled" in cli.refusal("plan", "apply", edited, "--patch")


@pytest.mark.slow
def test_patch_asks_once_about_what_belongs_together(cli, app, tmp_path, file_of):
    make_folder(app / "dir", {"x": "x\n", "y": "y\n"})
    (app / "private").mkdir()
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("CREATE TABLE t (id INTEGER PRIMARY KEY)")
        cli("resource", "add", "db", f"sqlite:///{tmp_path}/db")
        cli("project", "create", "both", "--resource", "app", "--resource", "db")
        plan = cli.json("plan", "open", "both")["plan_id"]
        swaps = "rm -r dir util.py; echo 1 > dir; mkdir util.py; touch util.py/one util.py/two"
        step(cli, plan, f"{swaps}; mkdir empty; chmod 700 private; touch private/new")
        for number in (1, 2):
            cli("plan", "step", plan, "--step", file_of(sql=f"INSERT INTO t VALUES ({number})"))
        assert "db/00000001.json | statement" in cli("plan", "diff", plan, "--stat", "--path", "db").out
        cli("plan", "apply", plan, "-p", "--path", "util.py/one", stdin=b"y\n")
        asked = cli("plan", "apply", plan, "-p", stdin=b"y\ny\ny\nn\nn\ny\n").err
        assert (asked.count("all these changes"), asked.count("all these statements")) == (1, 1)
        assert left(cli, plan) == ["app/private/new", "app/util.py/two"]
        assert database.execute("SELECT * FROM t").fetchall() == [(1,), (2,)]
    assert files_in(app)["dir"] == b"1\n"


@pytest.mark.slow
def test_a_path_may_start_with_its_resource_unless_that_is_ambiguous(cli, app, plan, tmp_path):
    step(cli, plan, "mkdir app; echo 1 > app/inner; echo 1 > app/main.py; echo 1 > main.py")
    assert left(cli, plan, "--path", "app/inner") == left(cli, plan, "--path", "app/app/inner") == ["app/app/inner"]
    assert left(cli, plan, "--path", "./app/main.py") == ["app/app/main.py"]
    assert left(cli, plan, "--path", "/app/main.py") == ["app/main.py"]
    for path, problem in [
        ("app", "two things"),
        ("../app", "names nothing"),
        ("", "names nothing"),
        ("/etc", "one of"),
    ]:
        assert problem in cli.refusal("plan", "diff", plan, "--path", path)
    assert "No change" in cli.refusal("plan", "diff", plan, "--path", "LICENSE")

    cli("resource", "add", "docs", make_folder(tmp_path / "docs", {}))
    cli("project", "create", "both", "--resource", "app", "--resource", "docs")
    other = cli.json("plan", "open", "both")["plan_id"]
    cli("plan", "step", other, "--resource", "docs", "--", "touch", "new")
    assert left(cli, other, "--path", "docs") == ["docs/new"]
    assert "one of: app, docs" in cli.refusal("plan", "diff", other, "--path", "new")
    assert "same resources" in cli.refusal("plan", "diff", other, "--against", plan)


def test_stat_counts_as_git_does(cli, app, edited):
    step(cli, edited, r"printf 'a\0' > binary; printf -- '-- x\n++ y' > main.py; ln -sf text LICENSE; seq 900 > many")
    step(cli, edited, "chmod +x .gitignore; touch blank; mkdir build; echo 1 > build/out")
    counted = subprocess.check_output(["git", "apply", "--numstat"], input=cli("plan", "diff", edited).raw, cwd=app)
    numbers = [line.split()[:2] for line in counted.splitlines() if not line.startswith(b"-")]
    added, removed = (sum(int(row[side]) for row in numbers) for side in (0, 1))
    found = cli.json("plan", "diff", edited, "--stat")
    assert (found["added_lines"], found["removed_lines"]) == (added, removed)
    assert [each["path"] for each in found["changes"] if each["binary"]] == ["app/binary"]
    shown = cli("plan", "diff", edited, "--stat")
    assert shown.out.splitlines() == [
        " app/.gitignore | mode 644 to 755",
        " app/LICENSE    |   2 +-",
        " app/a/new      |   1 +",
        " app/binary     | binary, 0 -> 2 bytes",
        " app/blank      | added",
        " app/main.py    |   5 +-",
        " app/many       | 900 " + "+" * 40,
        " app/text       |   6 +-",
        " app/util.py    |   2 -",
        f" 9 changes, {added} insertions(+), {removed} deletions(-)",
    ]
    assert "git ignores" in shown.err
    assert "not both" in cli.refusal("plan", "diff", edited, "--stat", "--name-only", status=2)


def test_against_compares_two_alternatives(cli, app, plan):
    other = cli.json("plan", "open", "app")["plan_id"]
    step(cli, plan, "echo same > LICENSE; echo ours > main.py; mv util.py moved.py")
    step(cli, other, "echo same > LICENSE; echo theirs > main.py")
    shown = cli("plan", "diff", plan, "--against", other, "--path", "main.py")
    assert (shown.out.splitlines()[-2:], shown.err) == (["-theirs", "+ours"], "")
    assert left(cli, plan, "--against", other) == ["app/main.py", "app/moved.py", "app/util.py"]
    assert "rename to moved.py" in cli("plan", "diff", plan, "--against", other, "-M", "--path", "util.py").out
    assert cli("plan", "diff", plan, "--against", plan, "--stat").err == "No changes.\n"
    assert "neither" in cli.refusal("plan", "diff", plan, "--against", other, "--as-commit", status=2)
    (app / "theirs").touch()
    cli("plan", "rebase", other)
    assert "different bases" in cli("plan", "diff", plan, "--against", other).err


def test_against_needs_plans_that_have_run(cli, plan, scripted):
    waiting, _ = scripted({"shell": "true"}, profile="supervised")
    assert "has not run yet" in cli.refusal("plan", "diff", plan, "--against", waiting)


def test_patch_asks_nothing_about_a_git_url(cli, app):
    cli("resource", "add", "remote", f"file://{app}")
    cli("project", "create", "remote", "--resource", "remote")
    plan = cli.json("plan", "open", "remote")["plan_id"]
    step(cli, plan, "touch one two")
    assert "remote gets a branch" in cli.refusal("plan", "apply", plan, "--patch")
