"""`do`, `log`, `diff`, `undo`, `back`, `apply` and `discard`, with nothing registered."""

import re
import shlex

import pytest

from tests.support.cli import files_in
from tests.support.sandboxes import git, make_folder


def sh(cli, script, *flags, **more):
    return cli("do", *flags, "--", "sh", "-c", script, **more)


def changed(cli, *paths):
    return [each["path"].removeprefix("shop/") for each in cli.json("diff", *paths)["changes"]]


def printed_command(outcome):
    return shlex.split(re.findall(r"`takeback ([^`]*)`", outcome.err)[-1])


def test_only_the_formatter_goes_and_the_rename_runs_again(cli, here):
    before = files_in(here)
    started = cli("do", "sed", "-i", "s/(/( /", "util.py", "main.py")
    assert re.match(r"Started plan \w{8} on .*shop\. ", started.err)
    cli("do", "--name", "rename", "--", "sed", "-i", "s/double/twice/", "util.py", "main.py")
    tested = sh(cli, "python3 -B main.py; mkdir build; touch build/log")
    assert (tested.out, tested.err.partition(": ")[2]) == ("42\n", "no change, 2 ignored\n")
    assert cli.json("log") == cli.json("plan", "tree", ".")
    assert files_in(here) == before

    conflict = cli("undo", "sed", status=1)
    replayed = cli(*printed_command(conflict)).out
    assert "Run again: 2 decisions" in replayed
    assert "Changed: 2 paths\n  shop/main.py\n  shop/util.py\n" in replayed
    assert "main.py" in cli("diff", "--stat").out
    cli("apply", "--yes")
    assert (here / "util.py").read_text() == "def twice(n):\n    return 2 * n\n"
    assert not (here / "build").exists()
    assert "takeback do" in cli.refusal("diff")


def test_commands_and_paths_follow_the_working_directory(cli, here, monkeypatch):
    make_folder(here, {"src/a": "", "src/deep/b": ""})
    monkeypatch.chdir(here / "src")
    assert sh(cli, "pwd; echo 1 | tee a deep/b ../main.py >/dev/null").out == f"{here}/src\n"
    assert changed(cli, "deep", "../main.py") == ["main.py", "src/deep/b"]
    assert changed(cli, ".") == ["src/a", "src/deep/b"]
    assert cli("diff", "--name-only").out == "../main.py\na\ndeep/b\n"
    assert " deep/b " in cli("diff", "--stat").out
    assert "cd src; sh -c" in cli("log").out
    assert "not a path inside" in cli.refusal("diff", "../..")
    assert "util.py" in cli.refusal("apply", "--yes", "../util.py")

    assert cli("apply", "--yes", "a").out == "Wrote 1 change to shop.\nThe plan stays open with the rest.\n"
    assert ((here / "src/a").read_text(), (here / "src/deep/b").read_text()) == ("1\n", "")
    assert changed(cli) == ["main.py", "src/deep/b"]
    assert "real folder" not in sh(cli, "sleep 0.1").err
    assert "stays written" in cli("undo").err


def test_a_folder_that_is_newer_than_the_plan_gets_the_command_that_brings_it_in(cli, here, monkeypatch):
    sh(cli, "true")
    monkeypatch.chdir(make_folder(here / "new", {"a": ""}))
    cli(*printed_command(cli("do", "--", "ls", status=125)))
    assert cli("do", "--", "ls").out == "a\n"


def test_a_part_that_broke_a_rule_is_not_held_against_the_whole(cli, here):
    rule = "{name: runs, command: python3 -B main.py, when: before_apply}, {name: a, protect: [shop/LICENSE]}"
    (here / "takeback.yaml").write_text(f"invariants: [{rule}]")
    assert "try /LICENSE" in sh(cli, "sed -i s/double/twice/ *.py").err
    refused = cli("apply", "--yes", "main.py", status=1).err
    assert "Choose a part that keeps the rules" in refused
    assert "--path /shop/main.py" in refused
    asked = cli("apply", status=1)
    assert "runs" not in asked.out
    cli("apply", *re.findall(r"--checkpoint \w+", asked.err)[0].split())
    assert "twice" in (here / "main.py").read_text()


def test_a_plain_folders_plan_is_current_in_its_subfolders_too(cli, own_home, monkeypatch, tmp_path):
    monkeypatch.chdir(make_folder(tmp_path / "data", {"raw/a": ""}))
    first = cli.json("do", "--", "touch", "top")
    monkeypatch.chdir("raw")
    second = cli.json("do", "--", "touch", "inside")
    assert second["plan_id"] == first["plan_id"]
    assert second["run"]["changed_paths"] == ["data/raw/inside"]


def test_streams_and_the_exit_status_are_the_commands_own(cli, here):
    done = sh(cli, r"cat; printf '\33[1m\377'; echo wrong >&2; exit 3", stdin=b"in\r\n", status=3)
    assert done.raw == b"in\r\n\x1b[1m\xff"
    assert "\nwrong\n" in done.err
    assert "wrong" in cli("plan", "output", "last").out
    assert "takeback do -- sh -c 'ls -l'" in cli("do", "--", "ls -l", status=127).err


def test_a_secret_is_masked_on_both_streams(cli, here, monkeypatch):
    monkeypatch.setenv("TAKEBACK_SECRET_KEY", "hunter2")
    done = sh(cli, "printf hun; echo $KEY >&2; sleep 0.1; printf 'ter2 hun'", "--secret", "KEY")
    assert done.out == "*** hun"
    assert "\n***\n" in done.err


def test_the_rules_come_from_takeback_yaml(cli, here):
    (here / "takeback.yaml").write_text("invariants:\n  - name: keep\n    protect: [LICENSE]\n")
    reverted = cli("do", "--", "rm", "LICENSE", status=125)
    assert "with 1 rule from takeback.yaml" in reverted.err
    assert "reverted by keep" in reverted.err
    (here / "takeback.yaml").write_text("invariants: []\n")
    [warning] = re.findall("Warning.*", sh(cli, "rm LICENSE; sleep 0.1", status=125).err)
    assert "keeps the rules that it began with" in warning


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("takeback.yaml", "invariants: []\nallow_hosts: [example.org]\n", "takeback.yaml, line 2"),
        ("takeback.yaml", "invariants:\n  - {name: a, text: A}\n  - name: b\n    cel: 1 +\n", "takeback.yaml, line 4"),
        ("takeback.yaml", "invariants:\n  - {name: keep, text: Any}\n", "may only add rules"),
        ("takeback.yml", "invariants: []\n", "Rename it to takeback.yaml"),
    ],
)
def test_a_file_that_is_wrong_or_would_grant_something_starts_no_plan(cli, here, name, text, cause):
    cli("invariant", "create", "--config", "-", stdin=b"name: keep\nprotect: [LICENSE]\n")
    (here / name).write_text(text)
    assert cause in cli.refusal("do", "--", "true", status=125)
    assert cli.json("resource", "list") == cli.json("project", "list") == []


def test_each_undo_goes_further_back_and_past_what_only_wrote_caches(cli, here):
    for script in ("touch a", "touch b", "mkdir build; touch build/log"):
        sh(cli, script)
    cli("undo")
    assert changed(cli) == ["a"]
    cli("undo")
    assert changed(cli) == []
    assert "No decision is left" in cli.refusal("undo")


def test_back_and_redo(cli, here):
    for name in "abc":
        cli("do", "--name", name * 2, "--", "touch", name)
    assert "nothing to redo" in cli.refusal("back", "--redo")
    assert "DECISION" in cli.refusal("back", status=2)
    assert "ran nothing" in cli.refusal("back", cli.json("log")[0]["decision_id"][-6:].lower())
    assert "takeback back --redo" in cli("back", "bb").out
    assert changed(cli) == ["a"]
    cli("back", "--redo")
    assert changed(cli) == ["a", "b", "c"]


def test_a_decision_is_found_by_its_name_and_an_ambiguous_one_lists_the_candidates(cli, here):
    assert "no open plan" in cli.refusal("plan", "explain", "last")
    first, second = (cli.json("do", "--", "touch", name)["decision_id"] for name in "ab")
    assert cli.json("plan", "explain", "last")["decision_id"] == second
    assert cli.json("plan", "explain", "touch a")["decision_id"] == first
    assert cli.json("plan", "explain", first[-5:])["decision_id"] == first
    assert len(cli.json("plan", "diff", ".", "--decision", "touch a")["changes"]) == 1
    for words in (["undo"], ["plan", "undo"]):
        assert f"{second[-8:]} (touch b), {first[-8:]} (touch a)" in cli.refusal(*words, "touch")
    assert "no decision 'other'" in cli.refusal("undo", "other")


def test_a_discarded_plan_writes_nothing_and_can_be_brought_back(cli, here):
    sh(cli, "touch a")
    assert "new plan" in cli.refusal("do", "--exclude", "build", "--", "true", status=2)
    [way_back] = re.findall(r"takeback (plan fork \w+ \w+)", cli("discard").err)
    assert re.search("no open plan .* is cancelled", cli.refusal("log"))
    cli(*way_back.split())
    assert changed(cli) == ["a"]
    assert not (here / "a").exists()


@pytest.mark.slow
def test_discard_says_that_an_applied_part_stays_and_how_to_take_it_back(cli, here):
    sh(cli, "touch a b")
    cli("apply", "--patch", stdin=b"y\nn\n")
    [way_back] = re.findall(r"stays written. `takeback (plan revert \w+)`", cli("discard").err)
    assert (here / "a").exists()
    cli("plan", "apply", cli.json(*way_back.split())["plan_id"], "--yes")
    assert not (here / "a").exists()


def test_a_branch_keeps_the_steps_commits(cli, here):
    commit = "git -c user.name=Ada -c user.email=ada@example.com commit -q --allow-empty -m"
    sh(cli, f"touch a; git add a; {commit} 'Add a'")
    sh(cli, f"{commit} Oops")
    cli(*printed_command(cli("undo", status=1)))
    assert "not the steps' 1 commit" in cli("apply", status=1).err

    git(here, "branch", "work")
    [again] = re.findall(r"takeback (plan apply .*?)  ", cli("apply", "--yes", "--branch", "work", status=1).err)
    assert "--branch NEW_NAME" in again
    cli(*again.replace("NEW_NAME", "other").split(), "--yes")
    assert "Ada Add a" in str(git(here, "log", "-1", "--format=%an %s", "other"))


@pytest.mark.parametrize("edit", [lambda file: file.write_text("new"), lambda file: file.unlink()])
def test_an_edit_that_commands_do_not_see_is_pointed_out_until_a_rebase(cli, here, edit, monkeypatch):
    monkeypatch.setattr("takeback_client.cli.newer_files._EXTRA_SECONDS", 30)
    sh(cli, "true")
    make_folder(here, {"build/log": ""})
    assert "real folder" not in sh(cli, "true").err
    edit(here / "util.py")
    warned = sh(cli, "true")
    assert "util.py has changed in the real folder" in warned.err
    cli(*printed_command(warned))
    assert "real folder" not in sh(cli, "true").err


def test_variables_follow_the_terminal(cli, here, monkeypatch):
    sh(cli, "true")
    monkeypatch.setenv("CFLAGS", "-O3")
    monkeypatch.setenv("PASSWORD", "hunter2")
    assert sh(cli, "echo $CFLAGS $PASSWORD $OWN", "--env", "OWN=1").out == "-O3 1\n"


def test_what_is_hidden_can_be_shown_to_the_next_plan(cli, here, tmp_path):
    data = make_folder(tmp_path / "data", {"a": "found"})
    assert f"with --read-only {data}." in cli("do", "--", "cat", data / "a", status=1).err
    cli("discard")
    assert cli("do", "--read-only", data, "--", "cat", data / "a").out == "found"


def test_a_flag_needs_no_further_approval_but_a_profiles_gate_does(cli, here):
    allowed = cli.json("do", "--allow-host", "127.0.0.1:9", "--", "true")
    assert (allowed["status"], allowed["run"]["answered_by"]) == ("succeeded", "tester")
    [project] = cli.json("discard")["projects"]

    cli("project", "create", project, "--resource", project, "--automation-profile", "review", "--update")
    assert "takeback plan approve" in cli("do", "--allow-host", "127.0.0.1:9", "--", "touch", "a", status=125).err
    cli("plan", "approve", "last")
    assert changed(cli) == ["a"]


def test_a_background_command_goes_on(cli, here):
    assert "takeback plan stop" in cli("do", "--background", "--name", "server", "--", "sleep", "99").err
    assert cli.json("plan", "stop", "server")["was_running"]


def test_the_home_folder_and_a_large_tree_are_announced_first(cli, own_home, monkeypatch):
    monkeypatch.setattr("takeback_client.cli.starting._MANY_FILES", 1)
    monkeypatch.chdir("/")
    assert "holds your home folder, and no plan can hold" in cli.refusal("do", "--", "true", status=125)
    monkeypatch.chdir(make_folder(own_home, {"a": "", "b": ""}))
    assert "--anywhere" in cli.refusal("do", "--", "true", status=125)
    assert "not yes" in cli("do", "--", "true", stdin=b"n\n", terminal=True, status=125).err
    assert cli.json("resource", "list") == []
    assert re.match("Warning: .* takes a while.*\nStarted", cli("do", "--anywhere", "--", "true").err)
