import sqlite3

import pytest
from click.shell_completion import ShellComplete

from takeback_client.cli.app import root_command
from takeback_client.version import VERSION
from takeback_local.main import COMMANDS


def completions(line):
    *words, typed = line.split(" ")
    completer = ShellComplete(root_command(COMMANDS), {}, "takeback", "_TAKEBACK_COMPLETE")
    return [item.value for item in completer.get_completions(words, typed)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("plna", "Did you mean `plan`?"),
        ("status X", "Did you mean `plan status`?"),
        ("plan show X", "Did you mean `status`?"),
        ("--format json plan list", "Put --format after the command's whole name. See"),
        ("plan step X pytest -q", "put `--` before the command"),
        ("plan undo X Y", "argument (Y). See"),
        ("plan correct X --mode revert --step f -- true", "either a command"),
        ("plan list --since yesterday", "is not like 2026-01-31"),
        ("plan status", "Missing argument 'PLAN'. See `takeback plan status --help`."),
        ("plan status X --format xml", "'xml' is not one of"),
        ("plan use a p --arg name", "'name' is not NAME=VALUE"),
        ("plan use a p --arg n=1 --arg n=2", "'n' is given twice"),
        ("plan step X", "either a command after `--`, or --step FILE"),
        ("plan step X --step f -- true", "either a command"),
        ("plan step X --confidence nan -- true", "from 0 to 1"),
        ("plan step X --timeout soon -- true", "such as `90s`"),
        ("plan bisect X", "Give a command"),
        ("plan correct X", "Missing option '--mode'"),
        ("plan list --since 01/02/2026", "is not like 2026-01-31"),
        ("plan list --state asleep", "'asleep' is not one of"),
        ("profile default a --unset", "either a profile's name or --unset"),
        ("invariant list --project a --effective b", "either --project or --effective"),
    ],
)
def test_wrong_usage_gets_one_line_and_status_2(offline, line, cause):
    assert cause in offline.refusal(*line.split(), status=2)


def test_a_group_alone_lists_its_commands(offline):
    assert "rollback" in offline("plan", status=2).err
    assert offline("help", "plan").out.endswith("  takeback plan open shop --automation-profile trusted\n")
    assert offline("--version").out == f"takeback {VERSION}\n"


def test_bad_input_gets_one_line_and_changes_nothing(cli, app, plan, tmp_path):
    (tmp_path / "wrong.yaml").write_text("name: a\nstesp: []\n")
    (tmp_path / "escape.yaml").write_text("write_file: {path: ../outside, content: x}")
    before = [cli.json(kind, "list") for kind in ("resource", "project", "action", "invariant")]
    for line, cause in {
        "plan status ZZZZ": "There is no plan 'ZZZZ'",
        "plan explain nonsense": "There is no decision",
        "plan use nothing app": "nothing",
        "plan open caf\udce9": "is not valid UTF-8",
        f"plan rollback {plan} ZZZZ": "no checkpoint",
        f"plan revert {plan}": "applied",
        f"plan step {plan} --step escape.yaml": "../outside",
        "resource add other missing": "missing",
        "resource add app app": "local/app",
        "project create p --resource nothing": "nothing",
        "action create --config wrong.yaml": "wrong.yaml, line 2: unknown key 'stesp'",
        "run wrong.yaml app": "line 2",
        "checkpoint export ZZZZ out": "no checkpoint",
        "migrate plan": "TAKEBACK_DATABASE_URL",
    }.items():
        assert cause in cli.refusal(*line.split()), line
    assert [cli.json(kind, "list") for kind in ("resource", "project", "action", "invariant")] == before
    assert cli.json("plan", "status", "ZZZZ", status=1)["error"]["reason"] == "PLAN_NOT_FOUND"


def test_migrate_explains_a_database_that_cannot_be_used(offline, monkeypatch, tmp_path):
    (tmp_path / "text.db").write_text("This is not a database, though it is long enough to have a header.\n" * 9)
    monkeypatch.setenv("TAKEBACK_DATABASE_URL", "sqlite:///text.db")
    assert "not a database" in offline.refusal("migrate", "plan")
    monkeypatch.setenv("TAKEBACK_DATABASE_URL", "sqlite:///new.db")
    assert offline.json("migrate", "plan") == {"service": "plan", "migrated": True}


def test_a_missing_working_folder_is_explained(offline, tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert "No such file or directory" in offline.refusal("resource", "add", "a", "here")


@pytest.mark.usefixtures("stack")
def test_completion_offers_commands_names_and_ids(cli, plan):
    assert "_TAKEBACK_COMPLETE" in cli("completion", "zsh").out
    assert completions("plan re") == ["reject", "report", "rebase", "revert"]
    assert completions("plan open a") == ["app"]
    assert completions("plan open local/") == ["local/app"]
    assert completions("plan status ") == [plan[-8:]]
    assert completions(f"plan status {plan[:9].lower()}") == [plan]
    decision = cli.json("plan", "step", plan, "--", "true")["decision_id"]
    assert completions("plan undo ") == [decision[-8:]]
    assert completions("checkpoint show ") == completions(f"plan rollback {plan} ")
    assert completions(f"plan rollback {plan} ") == [
        each["checkpoint_id"][-8:] for each in cli.json("checkpoint", "list", plan)
    ]
    assert completions("plan rollback ZZZZ ") == []


def test_completion_and_daemon_status_start_nothing(offline, monkeypatch, stack):
    monkeypatch.delenv("TAKEBACK_PLAN_ADDRESS")
    assert completions("plan status ") == []
    assert "No daemon is running" in offline("daemon", "status").out
    assert offline.json("daemon", "stop") == {"stopped": False, "pid": None}
    assert not stack.home.exists()


@pytest.mark.slow
def test_doctor_reports_the_machine_and_a_service_that_is_down(cli, stack):
    report = cli.json("doctor")
    assert report["ok"]
    details = {finding["name"]: finding["detail"] for finding in report["findings"] if finding["works"]}
    assert details.keys() >= {"python", "kernel", "git", "bubblewrap", "content store", "cel rules"}
    assert details["database"] == f"SQLite {sqlite3.sqlite_version}"
    assert details["rehearsals"].startswith("PostgreSQL ")
    stack.stop("invariant")
    assert "invariant service cannot be reached" in cli("doctor", status=1).out
