import _thread
import os
import re
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from takeback_client import Client
from takeback_client.cli import progress
from tests.support.cli import files_in
from tests.support.sandboxes import git


def sh(cli, plan, script, *flags, **options):
    return cli.json("plan", "step", plan, *flags, "--", "sh", "-c", script, **options)


def test_a_step_takes_its_arguments_as_they_are(cli, plan):
    shown = cli("plan", "step", plan, "--", "echo", "$HOME; *", "--format", "json")
    assert shown.out == "$HOME; * --format json\n"
    assert "no change" in shown.err
    assert "-- sh -c 'echo hi'" in cli("plan", "step", plan, "--", "echo hi", status=1).err
    decision = sh(cli, plan, "echo $A; exit 3", "--env", "A=b", "--name", "mine", "--rationale", "Because", status=1)
    assert (decision["exit_code"], decision["output"], decision["status"]) == (3, "b\n", "failed")
    explained = cli("plan", "explain", decision["decision_id"]).out
    assert all(text in explained for text in ("mine", "Because", "A=b", "sh -c 'echo $A; exit 3'", "Output\n  b\n"))


def test_a_step_from_a_file_that_breaks_a_rule_is_reverted(cli, app, file_of):
    plan = cli.json("plan", "open", "app", "--invariant", file_of(name="keep", protect=["*.py"]))["plan_id"]
    edit = file_of(edit_file={"path": "main.py", "old_text": "21", "new_text": "22"})
    decision = cli.json("plan", "step", plan, "--step", edit, "--name", "bump", status=1)
    assert (decision["name"], decision["status"]) == ("bump", "reverted")
    explained = cli("plan", "explain", decision["decision_id"]).out
    assert "Replaces\n  21\n\nWith\n  22\n\n" in explained
    assert "Changed, then put back\n  app/main.py" in explained
    assert "app/util.py" in cli("plan", "step", plan, "--", "rm", "main.py", "util.py", status=1).err
    assert re.search("✗ bump +reverted by keep", cli("plan", "tree", plan).out)
    assert cli("plan", "diff", plan) == (0, b"", "No changes.\n")


def test_a_piped_diff_is_a_patch_that_git_applies(cli, app, plan, tmp_path):
    sh(cli, plan, r"""printf '\0\377' > blob; printf 'a\033[2J\r\n\351' > "$(printf 'caf\351')"; rm util.py""")
    last = sh(cli, plan, "chmod +x main.py; mkdir -p build new/deep empty; touch build/a build/b new/deep/file")
    shown = cli("plan", "diff", plan)
    assert "3 changes that git ignores, in app/build (3)" in shown.err
    assert "Folder app/empty/: empty, added" in shown.err
    diff = cli.json("plan", "diff", plan)
    paths = ["blob", "caf\\xe9", "empty", "main.py", "new/deep/file", "util.py"]
    assert [each["path"] for each in diff["changes"]] == [f"app/{path}" for path in paths]
    assert [each["path"] for each in diff["ignored"]] == ["app/build/a", "app/build/b"]
    listed = cli("plan", "diff", plan, "--name-only", "--include-ignored", "--decision", last["decision_id"]).out
    assert listed.split()[1::2] == ["app/build/a", "app/build/b", "app/empty/", "app/main.py", "app/new/deep/file"]

    copy = shutil.copytree(app, tmp_path / "copy")
    (tmp_path / "patch").write_bytes(shown.raw)
    git(copy, "apply", tmp_path / "patch")
    assert "Left out" in cli("plan", "apply", plan, "--checkpoint", diff["checkpoint_id"]).out
    assert files_in(copy) == files_in(app)


def test_text_from_a_plan_never_acts_on_the_terminal(cli, app, file_of):
    text = "\x1b]0;title\x07\x1b[2J\x9b\r[bold]\u202e名"
    rule = file_of(name="rule", text=text, command=f"echo '{text}'; false", severity="informational")
    plan = cli.json("plan", "open", "app", "--prompt", text, "--invariant", rule)["plan_id"]
    step = ["plan", "step", plan, "--name", text, "--rationale", text, "--", "sh", "-c", 'echo "$0" | tee "$0"', text]
    screens = [cli(*step, terminal=True)]
    decision = cli.json("plan", "tree", plan)[-1]["decision_id"]
    checkpoint = cli.json("checkpoint", "create", plan, "--note", text)["checkpoint_id"]
    for arguments in (
        *(["plan", name, plan] for name in ("tree", "diff", "audit", "watch")),
        ["plan", "explain", decision],
        ["plan", "blame", plan, text],
        ["plan", "undo", decision, "--dry-run"],
        ["plan", "list"],
        ["checkpoint", "list", plan],
        ["checkpoint", "show", checkpoint],
    ):
        screens.append(cli(*arguments, terminal=True))
    for screen in screens:
        assert "[2J" in screen.out
        own_codes = r"\x1b\[(\d+m|K|\?7[hl])|\r(?=\x1b\[(K|\?7l))"
        assert not re.search("[\x1b\x07\x9b\r\u202e]", re.sub(own_codes, "", screen.out + screen.err))
    assert screens[0].out == "\\x1b]0;title\\x07\\x1b[2J\\x9b\\r[bold]\\u202e名\n"


def test_colour_is_only_for_a_terminal(cli, plan, monkeypatch):
    sh(cli, plan, "echo new > LICENSE")
    assert "\x1b[31m-All rights reserved.\x1b[0m\n\x1b[32m+new\x1b[0m\n" in cli("plan", "diff", plan, terminal=True).out
    assert "\x1b" not in cli("plan", "tree", plan).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in cli("plan", "diff", plan, terminal=True).out


@pytest.mark.slow
def test_long_work_shows_progress_on_standard_error(cli, plan, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.01)
    step = ["plan", "step", plan, "--name", "slow work", "--", "sleep", "0.4"]
    assert re.search(r"slow work.* \.\.\.\n", cli(*step).err)
    drawn = cli(*step, terminal=True)
    assert re.search(r"slow work.* \ds.*\r\x1b\[K", drawn.err, re.DOTALL)
    assert drawn.out == ""


def test_apply_asks_only_on_a_terminal_and_takes_only_yes(cli, app, plan):
    sh(cli, plan, "echo new > LICENSE")
    refused = cli.json("plan", "apply", plan, stdin=b"y\n", status=1)
    assert (refused["state"], refused["error"]["reason"]) == ("waiting", "CONFIRMATION_NEEDED")
    assert "+new" in cli("plan", "apply", plan, stdin=b"\n", terminal=True, status=1).err
    assert (app / "LICENSE").read_text() != "new\n"
    cli("plan", "apply", plan, stdin=b"Yes\n", terminal=True)
    assert (app / "LICENSE").read_text() == "new\n"


def test_apply_of_a_checkpoint_is_refused_once_the_plan_has_moved(cli, plan):
    reviewed = sh(cli, plan, "touch a")["run"]["after_checkpoint_id"]
    sh(cli, plan, "touch b")
    refused = cli.json("plan", "apply", plan, "--checkpoint", reviewed, status=1)
    assert (refused["plan_id"], refused["error"]["reason"]) == (plan, "PLAN_MOVED")


def test_a_failed_check_shows_its_output_and_blocks_apply(cli, scripted):
    rule = {"name": "tests", "command": "echo 3 failed; false", "when": "before_apply"}
    plan, _ = scripted({"shell": "touch a"}, invariants=[rule])
    refused = cli("plan", "apply", plan, "--yes", status=1)
    assert "constrained" in refused.out
    assert "    3 failed\n" in refused.out


def test_each_gate_of_the_manual_profile_waits_for_its_answer(cli, scripted):
    plan, _ = scripted({"shell": "echo first"}, {"shell": "echo second"}, profile="manual")
    assert cli.json("plan", "diff", plan) == {
        "checkpoint_id": None,
        "base_checkpoint_id": None,
        "changes": [],
        "ignored": [],
    }
    assert "has not run yet" in cli("plan", "apply", plan, status=1).err
    assert "no checkpoints" in cli("checkpoint", "list", plan).err
    assert cli.json("plan", "execute", plan)["state"] == "complete"
    waiting = cli.json("plan", "execute", plan)["waiting_for"]
    assert waiting["reason"] == "approval"
    assert f"takeback plan approve {waiting['decision_id'][-8:]}" in cli("plan", "status", plan).err

    assert cli("plan", "approve", waiting["decision_id"]).out.startswith("first\n")
    second = cli.json("plan", "status", plan)["waiting_for"]["decision_id"]
    rejected = cli.json("plan", "reject", second, "--comment", "Not today")
    assert (rejected["state"], rejected["decision"]["status"]) == ("errored", "rejected")
    audit = cli.json("plan", "audit", plan)
    answers = [(each["type"], each["actor"]) for each in audit["events"] if each["type"] in ("approved", "rejected")]
    assert answers == [("approved", "tester"), ("rejected", "tester")]
    assert audit["definition"]["action"]["name"] == "local/script"
    assert cli.json("plan", "cancel", plan)["state"] == "cancelled"


def test_a_step_with_the_network_waits_and_its_failure_is_the_approvals(cli, plan):
    waiting = cli("plan", "step", plan, "--network", "--", "false")
    decision = re.search(r"plan approve (\w+)", waiting.err)[1]
    assert cli.json("plan", "approve", decision, status=1)["decision"]["exit_code"] == 1
    first = cli.json("checkpoint", "list", plan)[0]["checkpoint_id"]
    assert "cannot be undone" in cli("plan", "rollback", plan, first, "--dry-run").out


@pytest.mark.usefixtures("stack")
def test_watch_resumes_and_list_filters(cli, plan):
    events = cli.json("plan", "watch", plan)
    assert [event["number"] for event in events] == list(range(1, len(events) + 1))
    cli("plan", "cancel", plan)
    assert cli.json("plan", "watch", plan, "--after", len(events), "--follow")[0]["number"] == len(events) + 1
    other = cli.json("plan", "open", "app")["plan_id"]

    def listed(*filters):
        return [each["plan_id"] for each in cli.json("plan", "list", *filters)]

    assert listed("--project", "app", "--since", "1h") == [other, plan]
    assert listed("--state", "Cancelled") == [plan]
    assert listed("--limit", 1) == [other]
    assert listed("--until", "2001-01-01") == []


@pytest.mark.usefixtures("stack")
def test_checkpoints_can_be_shown_exported_verified_and_pruned(cli, plan, tmp_path):
    after = sh(cli, plan, "echo new > LICENSE; mkfifo pipe")["run"]["after_checkpoint_id"]
    extra = cli.json("checkpoint", "show", after[-8:])["metadata"]["extra"]
    assert extra["diff_paths"] == ["app/LICENSE"]
    assert extra["diff_based"] is True
    assert len(extra["diff_hash"]) == 64
    assert "not captured\n  app/pipe" in cli("checkpoint", "show", after).out
    cli("checkpoint", "export", after, "out")
    assert (tmp_path / "out/app/LICENSE").read_text() == "new\n"
    assert "not an empty folder" in cli.refusal("checkpoint", "export", after, "out")
    assert "All are intact" in cli("checkpoint", "verify", "--plan", plan).out

    total = len(cli.json("checkpoint", "list", plan))
    assert cli.json("checkpoint", "prune", "--retention", "0")["checkpoints_deleted"] == 0
    cli("plan", "cancel", plan)
    assert cli("checkpoint", "prune", "--retention", "0", "--dry-run").out.startswith(
        f"Would delete {total} checkpoints"
    )
    assert len(cli.json("checkpoint", "list", plan)) == total


def test_verify_names_what_is_damaged(cli, app, stack):
    (app / "large").write_bytes(os.urandom(12 << 20))
    cli("plan", "open", "app")
    pack = max((path for path in (stack.home / "checkpoint").rglob("*") if path.is_file()), key=os.path.getsize)
    pack.chmod(0o600)
    os.truncate(pack, pack.stat().st_size // 2)
    damaged = cli("checkpoint", "verify", status=1)
    assert "app/large" in damaged.out
    assert "cannot be restored" in damaged.err
    assert cli.json("checkpoint", "verify", status=1)["ok"] is False


def test_rows_that_break_a_rule_are_shown(cli, tmp_path, file_of):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE users (name, email)")
    cli("resource", "add", "db", "sqlite:///shop.db")
    cli("project", "create", "shop", "--resource", "db")
    rule = file_of(name="emails", sql="SELECT * FROM users WHERE email IS NULL")
    plan = cli.json("plan", "open", "shop", "--invariant", rule)["plan_id"]
    insert = file_of(sql="INSERT INTO users VALUES ('Ada', NULL)")
    assert "    NAME  EMAIL\n    Ada   NULL\n" in cli("plan", "step", plan, "--step", insert, status=1).err
    assert "INSERT INTO users" in cli("plan", "tree", plan).out


def test_ctrl_c_ends_the_command_and_not_the_work(cli, plan):
    def interrupt_once_it_runs():
        next(event for event in watched.watch(after=watched.latest.last_event_number) if "Running" in event.message)
        _thread.interrupt_main()

    with Client() as client:
        watched = client.plan(plan)
        threading.Thread(target=interrupt_once_it_runs).start()
        assert "goes on" in cli("plan", "step", plan, "--", "sleep", "100", status=130).err
        assert watched.refresh().state == "processing"
        assert watched.cancel().state == "cancelled"
