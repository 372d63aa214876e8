"""Commands that take several folders or plans, and those that tell plans apart."""

import os
import signal
import threading

import pytest

from takeback_client import Client
from tests.support.cli import ROOT, files_in, make_app
from tests.support.plans import eventually
from tests.support.sandboxes import git

RENAME = (ROOT / "examples/rename-module.yaml", "--arg", "new_name=helpers")


def test_each_folder_gets_a_plan_and_one_failure_leaves_the_others_alone(cli, tmp_path):
    for folder in ("one/app", "two/app", "broken"):
        make_app(tmp_path / folder)
    (tmp_path / "broken/util.py").unlink()
    (tmp_path / "link").symlink_to("one/app")
    before = files_in(tmp_path / "two/app")
    ran = cli.json("run", *RENAME, "broken", "missing", "one/app", "link", "two/app", status=1)
    assert [(each["folder"], each["state"], "error" in each) for each in ran] == [
        ("broken", "errored", True),
        ("missing", None, True),
        ("one/app", "complete", False),
        ("two/app", "complete", False),
    ]
    cli("plan", "apply", ran[2]["plan_id"], "--yes")
    assert "helpers.py" in files_in(tmp_path / "one/app")
    assert files_in(tmp_path / "two/app") == before
    assert len(cli.json("resource", "list")) == 3
    assert str(tmp_path / "two/app") in cli("plan", "list", "--limit", 1).out


@pytest.mark.slow
def test_the_table_has_a_row_for_each_folder(cli, tmp_path, file_of):
    make_app(tmp_path / "one")
    make_app(tmp_path / "two", repository=False)
    action = file_of(name="build", steps=[{"shell": "mkdir build; touch build/out VERSION"}])
    ran = cli("run", action, "one", "two", "./two", "bad\udcff", status=1)
    header, one, two, bad = (line.split(maxsplit=3) for line in ran.out.splitlines())
    assert header == ["FOLDER", "PLAN", "STATE", "RESULT"]
    assert (one[2:], two[2:], bad[1:]) == (
        ["complete", "1 change, 1 ignored"],
        ["complete", "2 changes"],
        ["-", "refused"],
    )
    assert cli.json("plan", "status", two[1])["sandboxes"][0]["resource"] == "two"
    assert "./two is the same folder as two" in ran.err


def test_a_mistake_in_the_arguments_is_said_once_and_leaves_nothing(cli, tmp_path):
    make_app(tmp_path / "one")
    make_app(tmp_path / "two")
    assert "Pass --arg new_name=VALUE" in cli.refusal("run", RENAME[0], "one", "two")
    assert [cli.json(kind, "list") for kind in ("resource", "project", "action")] == [[], [], []]


@pytest.mark.slow
@pytest.mark.usefixtures("stack")
def test_plans_run_side_by_side_and_ctrl_c_names_them(cli, tmp_path, file_of):
    make_app(tmp_path / "one")
    make_app(tmp_path / "two")

    def interrupt_once_both_run():
        with Client() as client:
            try:
                eventually(lambda: sum(each.latest.decision_count for each in client.plans()) == 2)
            finally:
                os.kill(os.getpid(), signal.SIGINT)

    interrupter = threading.Thread(target=interrupt_once_both_run)
    interrupter.start()
    ran = cli("run", file_of(name="long", steps=[{"shell": "sleep 600"}]), "one", "two", status=130)
    interrupter.join()
    plans = cli.json("plan", "list")
    assert [(each["state"], each["decision_count"]) for each in plans] == [("processing", 1)] * 2
    assert all(each["plan_id"][-8:] in ran.err for each in plans)
    cli("plan", "cancel", *(each["plan_id"] for each in plans))


def test_cancel_takes_several_plans_and_goes_on_past_a_refusal(cli, plan):
    applied, other = (cli.json("plan", "open", "app")["plan_id"] for _ in range(2))
    cli("plan", "apply", applied, "--yes")
    results = cli.json("plan", "cancel", plan, applied, "ZZZZZZZZ", other, status=1)
    outcomes = [each.get("state") or each["error"]["reason"] for each in results]
    assert outcomes == ["cancelled", "ILLEGAL_TRANSITION", "PLAN_NOT_FOUND", "cancelled"]
    assert cli("plan", "cancel", plan, other).out == f"Plan {plan}  cancelled\nPlan {other}  cancelled\n"
    assert cli.json("plan", "cancel", plan)["state"] == "cancelled"


def test_fail_if_waiting_notices_each_gate_and_not_a_plan_that_is_ready(cli, app, file_of):
    steps = [{"shell": "true", "network": True}] * 2
    cli("action", "create", "--config", file_of(name="fetch", steps=steps))
    flag = "--fail-if-waiting"
    cli("profile", "create", "--update", "--config", file_of(name="asks", gates={"decision": 0}))
    plan = cli.json("plan", "use", "fetch", "app", "--automation-profile", "asks", flag, status=3)["plan_id"]
    assert cli.json("plan", "execute", plan, flag, status=3)["phase"] == "strategize"
    waiting = cli.json("plan", "execute", plan, flag, status=3)["waiting_for"]
    waiting = cli.json("plan", "approve", waiting["decision_id"], flag, status=3)["waiting_for"]
    assert cli.json("plan", "approve", waiting["decision_id"], flag)["state"] == "complete"
    first = cli.json("checkpoint", "list", plan)[0]["checkpoint_id"]
    cli("plan", "rollback", plan, first, flag, status=3)

    plan = cli.json("plan", "open", "app", flag)["plan_id"]
    cli("plan", "step", plan, flag, "--", "true")
    for more in ([], ["--stdin"]):
        step = cli.json("plan", "step", plan, flag, "--network", *more, "--", "true", status=3)
        cli("plan", "reject", step["decision_id"], flag)
    assert "--detach" in cli.refusal("plan", "execute", plan, flag, "--detach", status=2)


@pytest.mark.slow
def test_run_fails_for_waiting_only_when_asked_and_a_failure_counts_for_more(cli, tmp_path, file_of):
    make_app(tmp_path / "one")
    make_app(tmp_path / "two")
    action = file_of(name="fetch", steps=[{"shell": "true", "network": True}])
    cli("run", action, "one", "two")
    cli("run", action, "one", "--fail-if-waiting", status=3)
    assert "a decision needs approval" in cli("run", action, "one", "two", "--fail-if-waiting", status=3).out
    cli("run", action, "one", "missing", "--fail-if-waiting", status=1)
    cli("run", *RENAME, "one", "two", "--fail-if-waiting")


def test_the_list_says_what_each_plan_is_for(cli, app, plan):
    def newest():
        return cli("plan", "list", "--limit", 1).out.splitlines()[1]

    assert newest().endswith(f"no steps yet  local/app ({app})")
    for name in ("one", "two", "three", "four"):
        cli("plan", "step", plan, "--name", name, "--", "true")
    assert "one; two; three (4 steps)" in newest()
    cli("plan", "fork", plan, cli.json("plan", "status", plan)["head_checkpoint_id"])
    assert f"fork of {plan[-8:]}: one; two" in newest()
    cli("plan", "open", "app", "--prompt", "black src\n\x1b[2J")
    assert newest().endswith("black src ↵ \\x1b[2J  local/app")


@pytest.mark.slow
@pytest.mark.usefixtures("stack")
def test_the_short_commands_plans_are_listed_by_folder_keep_commits_and_can_fail_for_waiting(
    cli, tmp_path, monkeypatch
):
    folder = make_app(tmp_path / "app")
    monkeypatch.chdir(folder)
    cli("do", "--", "git", "commit", "-q", "--allow-empty", "-m", "Mine")
    cli("do", "--", "touch", "rest")
    assert cli("plan", "list").out.endswith(f"git commit -q --allow-empty -m Mine (2 steps)  {folder}\n")
    assert "Delivered the steps' 1 commit, and one for the rest." in cli("apply", "--yes", "--branch", "work").out
    assert git(folder, "log", "-1", "--format=%s", "work~1") == "Mine"

    cli("profile", "default", "manual")
    cli("do", "--fail-if-waiting", "--", "true", status=3)
