import re
import sqlite3
from contextlib import closing

import pytest


def write(name, content):
    return {"name": name, "write_file": {"path": name, "content": content}}


def changed(cli, plan):
    return [each["path"] for each in cli.json("plan", "diff", plan)["changes"]]


@pytest.mark.slow
def test_a_correction_keeps_what_it_does_not_affect(cli, app, scripted, file_of):
    plan, (first, second, third) = scripted(write("a", "1\n"), write("b", "2\n"), {"name": "copy", "shell": "cp a c"})
    correct = ["plan", "correct", first, "--mode", "revert", "--step", file_of(**write("a", "9\n"))]
    assert re.search(
        r"Kept: 1 decision\n  \w+  b\n\nRun again: 1 decision\n  \w+  copy\n", cli(*correct, "--dry-run").out
    )
    result = cli.json(*correct)
    assert (result["kept"], result["rerun"]) == ([second], [third])
    assert first not in [each["decision_id"] for each in cli.json("plan", "tree", plan)]
    tree = cli("plan", "tree", plan, "--superseded").out
    assert re.search(rf"{first[-8:]} .*↶ a +superseded", tree)
    assert re.search(rf"{second[-8:]} .*✓ b +1 change, kept", tree)
    assert "effect kept without running" in cli("plan", "explain", second).out
    assert [line["decision_id"] for line in cli.json("plan", "blame", plan, "app/a")] == [result["new_decision_id"]]
    cli("plan", "apply", plan, "--yes")
    assert (app / "c").read_text() == "9\n"


def test_a_kept_step_that_a_rule_then_reverts_is_not_listed_as_kept(cli, plan, file_of):
    rule = file_of(name="apart", command="test ! -e a -o ! -e b")
    plan = cli.json("plan", "open", *cli.json("plan", "status", plan)["projects"], "--invariant", rule)["plan_id"]
    first = cli.json("plan", "step", plan, "--", "true")["decision_id"]
    for name in ("b", "c"):
        cli("plan", "step", plan, "--step", file_of(**write(name, "")))
    corrected = cli("plan", "correct", first, "--mode", "revert", "--replay", "--", "touch", "a", status=1)
    assert re.search(r"Kept: 1 decision\n  \w+  c\n\nReverted: 1 decision\n  \w+  b\n", corrected.out)


def test_a_correction_whose_step_fails_exits_with_1(cli, plan, file_of):
    decision = cli.json("plan", "step", plan, "--", "true")["decision_id"]
    failed = cli("plan", "correct", decision, "--mode", "append", "--step", file_of(shell="exit 4"), status=1)
    assert "takeback plan explain" in failed.err


def test_undo_rollback_redo_and_fork(cli, scripted):
    plan, (first, second) = scripted(write("a", "1\n"), write("b", "2\n"))
    undone = cli.json("plan", "undo", first)
    assert undone["kept"] == [second]
    assert changed(cli, plan) == ["app/b"]

    start = cli.json("checkpoint", "list", plan)[0]["checkpoint_id"]
    redo = re.search("takeback (plan rollback .*)", cli("plan", "rollback", plan, start).out)[1]
    assert changed(cli, plan) == []
    cli(*redo.split())
    assert changed(cli, plan) == ["app/b"]

    fork = cli.json("plan", "fork", plan, undone["saved_checkpoint_id"])
    assert fork["forked_from_plan_id"] == plan
    assert changed(cli, fork["plan_id"]) == ["app/a", "app/b"]
    assert plan in cli.refusal("plan", "diff", fork["plan_id"], "--decision", first, status=2)


@pytest.mark.slow
def test_a_conflict_is_named_then_rebased_applied_and_reverted(cli, app, scripted):
    plan, _ = scripted(write("LICENSE", "mine\n"))
    (app / "LICENSE").write_text("theirs\n")
    refused = cli("plan", "apply", plan, "--yes", status=1)
    assert "Conflicts\n  app/LICENSE " in refused.out
    assert "takeback plan rebase" in refused.err

    assert [each["path"] for each in cli.json("plan", "rebase", plan)["conflicts"]] == ["app/LICENSE"]
    assert "fix it" in cli("plan", "status", plan).err
    cli("plan", "step", plan, "--", "sh", "-c", "echo ours > LICENSE")
    cli("plan", "apply", plan, "--yes")
    assert (app / "LICENSE").read_text() == "ours\n"
    cli("plan", "apply", cli.json("plan", "revert", plan)["plan_id"], "--yes")
    assert (app / "LICENSE").read_text() == "theirs\n"


def test_bisect_finds_the_step_that_broke_a_command(cli, scripted):
    plan, decisions = scripted(*(write(name, "x") for name in "abcd"))
    assert cli.json("plan", "bisect", plan, "--", "test", "!", "-e", "c")["decision_id"] == decisions[2]
    assert f"takeback plan undo {decisions[0][-8:]}" in cli("plan", "bisect", plan, "--", "test", "!", "-e", "a").err


def test_a_conflict_in_a_database_is_not_sent_to_rebase(cli, tmp_path, file_of):
    with closing(sqlite3.connect(tmp_path / "real.db", isolation_level=None)) as real:
        real.execute("CREATE TABLE t AS SELECT 0 AS n")
        cli("resource", "add", "db", f"sqlite:///{tmp_path}/real.db")
        cli("project", "create", "db", "--resource", "db")
        plan = cli.json("plan", "open", "db")["plan_id"]
        cli("plan", "step", plan, "--step", file_of(sql="UPDATE t SET n = 2"))
        real.execute("INSERT INTO t VALUES (1)")
    advice = cli("plan", "apply", plan, "--yes", status=1).err
    assert "plan correct" in advice
    assert "rebase" not in advice


def test_a_correction_can_be_a_command_and_a_decision_is_no_checkpoint(cli, plan):
    step = cli.json("plan", "step", plan, "--", "touch", "wrong")
    refusal = cli.refusal("plan", "rollback", plan, step["decision_id"])
    assert refusal.endswith(f"`takeback plan rollback {plan[-8:]} {step['run']['before_checkpoint_id'][-8:]}`.")
    cli("plan", "correct", step["decision_id"], "--mode", "revert", "--", "touch", "right")
    assert [change["path"] for change in cli.json("plan", "diff", plan)["changes"]] == ["app/right"]
