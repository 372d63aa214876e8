"""`takeback agent`, with a stand-in for Claude Code and with programs that have no profile."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import closing

import pytest

from takeback_client.cli import wrapping
from takeback_shared.contracts import programs as contracts
from takeback_shared.contracts.programs import CONVERSATIONS_FOLDER
from tests.agents.model import Model
from tests.agents.steps import Answer
from tests.support.cli import files_in
from tests.support.daemon import COMMAND
from tests.support.docs import blocks
from tests.support.plans import eventually
from tests.support.stand_in_agent import KEY, install_stand_in
from tests.support.window import Window

FULL_SCREEN = r"printf '\033[?1049h\033[>1u\033[>4;2m'"


@pytest.fixture(autouse=True)
def model(here, own_home, monkeypatch):
    (here / "takeback.yaml").write_text("invariants: [{name: keep-licence, protect: [LICENSE]}]")
    with Model() as server:
        install_stand_in(own_home, monkeypatch, "claude", url=server.url)
        yield server


def lines(*commands):
    return "".join(f"{command}\n" for command in commands).encode()


def names_in_log(cli):
    return [each["name"] for each in cli.json("log") if each["type"] in ("tool_invocation", "outside_change")]


def last_decision(cli):
    return cli.json("plan", "explain", "last")


def ask_before_each_step(cli):
    cli("profile", "default", "review")


def test_each_call_is_a_decision_and_the_end_says_what_changed(cli, here):
    before = files_in(here)
    outcome = cli("agent", "--", "claude", "-p", stdin=lines("echo one > notes.txt", "rm LICENSE"))
    assert outcome.out.startswith("started with: -p\nfinished: echo one > notes.txt\n")
    assert "keep-licence" in json.loads(outcome.out.splitlines()[2])["reason"]
    assert "claude exited with 0, after 2 decisions." in outcome.err
    assert "Bash: rm LICENSE  reverted by keep-licence" in outcome.err
    assert " notes.txt | 1 +" in outcome.err
    assert "takeback apply" in outcome.err
    assert names_in_log(cli) == ["claude", "Bash: echo one > notes.txt", "Bash: rm LICENSE"]
    assert "Bash: echo one" in cli("plan", "blame", ".", "notes.txt").out
    assert files_in(here) == before
    cli("undo", "echo")
    assert cli("diff", "--name-only").out == ""


def test_the_model_gets_the_key_and_the_program_does_not(cli, model):
    ask = 'curl -sS "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY" -d \'{"messages": []}\''
    result = cli.json("agent", "--", "claude", stdin=lines(ask, "env; cat ~/.claude.json /etc/claude-code/*"))
    assert [request.key for request in model.requests] == [KEY]
    assert "ANTHROPIC_API_KEY=takeback-gateway-key" in result["output"]
    assert KEY not in json.dumps(result) + cli("plan", "audit", ".", "--format", "json").out
    assert (result["exit_code"], result["decisions"][0]["step"]["call"]["subject"]) == (0, ask)
    explained = cli("plan", "explain", "claude").out
    assert model.url in explained
    assert "claude --continue" in explained


def hook(moment, tool, path, **more):
    event = shlex.quote(json.dumps({"tool_name": tool, "tool_input": {"file_path": path}, **more}))
    return f"echo {event} | /etc/takeback/hook {moment}"


def test_an_edit_is_found_by_its_file_and_undone_past_a_failed_call(cli, here, own_home, monkeypatch):
    (here / "src").mkdir()
    script = [
        *(hook("begin", "Read", "src/util.py"), hook("finish", "Read", "src/util.py")),
        *(hook("begin", "Edit", "src/util.py"), "echo 1 > src/util.py", hook("finish", "Edit", "src/util.py")),
        *(hook("begin", "Read", "missing"), hook("finish", "Read", "missing", error="It is not there")),
    ]
    (own_home / "bin/claude").write_text("\n".join(["#!/bin/sh", *script]))
    cli("agent", "--", "claude")
    assert last_decision(cli)["status"] == "failed"
    assert cli.json("plan", "explain", "Edit")["name"] == "Edit: src/util.py"
    monkeypatch.chdir(here / "src")
    assert "Edit: src/util.py" in cli("plan", "blame", ".", "util.py").out
    undone = cli("undo", "util.py")
    assert "(Edit: src/util.py)" in undone.out
    assert "Error" not in undone.err


@pytest.mark.slow
def test_a_call_whose_end_is_never_reported_is_what_undo_takes(cli, own_home):
    script = [hook("begin", "Write", "a"), "touch a", hook("finish", "Write", "a"), hook("begin", "Write", "b")]
    (own_home / "bin/claude").write_text("\n".join(["#!/bin/sh", *script, "touch b; echo interrupted; read line"]))
    with closing(Window(None, "agent", "claude")) as window:
        window.expect(b"interrupted")
        assert "(Write: b) has not ended" in cli("diff").err
        assert "(Write: b)" in cli("undo", "--dry-run").out
        assert "? Write: b  1 change, end not reported" in cli("log").out
        assert "may have been declined" in cli("plan", "explain", "last").out
        assert "✓ Write: a" in cli("log").out


def test_a_model_is_told_that_its_last_call_was_taken_back(cli, model):
    turn = {"messages": [{"role": "user", "content": "Go on"}], "tools": [{"name": "Bash"}]}
    ask = f"curl -sS $ANTHROPIC_BASE_URL/v1/messages -d {shlex.quote(json.dumps(turn))}"
    model.script(Answer(), Answer())
    cli("agent", "--", "claude", stdin=lines(ask, "touch taken-back"))
    cli("back", "last")
    cli("agent", "--", "claude", stdin=lines(ask))
    assert ["has left no change" in json.dumps(request.body) for request in model.requests] == [False, True]


@pytest.mark.slow
def test_a_program_without_hooks_shows_its_paths_and_its_reverts_at_once(cli):
    script = "echo started; read line; touch a b; read line; rm LICENSE; read line"
    with closing(Window(None, "agent", "--", "sh", "-c", script)) as window:
        window.expect(b"started")
        eventually(lambda: last_decision(cli)["status"] == "succeeded")
        window.expect(b"", then=b"\n")
        eventually(lambda: "changes by sh" in cli("log").out)
        window.expect(b"", then=b"\n")
        window.expect(b"was reverted: rule keep-licence", then=b"\n")
    assert "  a, b\n" in cli("log").out


def test_takeback_inside_its_own_sandbox_says_to_use_another_terminal(cli, monkeypatch):
    monkeypatch.setattr(contracts, "CONVERSATIONS_FOLDER", "/usr")
    assert cli("do", "--", "test", "-d", CONVERSATIONS_FOLDER).out == ""
    for name in [name for name in os.environ if name.startswith(("TAKEBACK_", "XDG_"))]:
        monkeypatch.delenv(name)
    assert "Run `takeback` in another terminal" in cli("log", status=1).err


def test_a_plan_that_is_opened_by_name_has_the_repositorys_rules_or_says_so(cli, here):
    cli("resource", "add", "guarded", here)
    cli("project", "create", "guarded", "--resource", "guarded")
    assert f"add --config {here}/takeback.yaml" in cli("plan", "open", "guarded").err
    opened = cli("plan", "open", "guarded", "--config", "takeback.yaml")
    assert "--config" not in opened.err
    assert "keep-licence" in cli("plan", "step", opened.out.split()[1], "--", "rm", "LICENSE", status=1).err


def test_overlapping_calls_are_shown_everywhere(cli, tmp_path):
    other = "; ".join(hook(moment, "Write", "<b>.txt") for moment in ("begin", "finish"))
    cli("agent", "--", "claude", stdin=lines(other))
    assert last_decision(cli)["run"]["joined_calls"][0]["subject"] == "<b>.txt"
    assert "2 calls: Bash: echo" in cli("log").out
    assert "Calls that overlapped with it\n  Write: <b>.txt" in cli("plan", "explain", "last").out
    cli("plan", "report", ".", "--output", tmp_path / "review.html")
    assert "Write: &lt;b&gt;.txt" in (tmp_path / "review.html").read_text()


@pytest.mark.slow
def test_the_readmes_example_rewinds_the_conversation(cli, here):
    start, back, again, apply = (
        shlex.split(line, comments=True)[1:] for line in blocks("README.md", "sh")[0].splitlines()
    )
    cli(*start, stdin=lines("touch kept", "touch taken-back"))
    cli(*back)
    resumed = cli(*again, stdin=lines("cat ~/.claude/projects/conversation"))
    assert resumed.out.startswith("started with: --continue\ntouch kept\ncat ")
    assert "Going on with the conversation" in resumed.err
    cli(*apply, stdin=b"y\n", terminal=True)
    assert (here / "kept").exists()
    assert not (here / "taken-back").exists()


def test_a_program_with_no_profile_keeps_its_streams_status_and_folder(cli, here, monkeypatch):
    (here / "sub").mkdir()
    monkeypatch.chdir(here / "sub")
    script = "cat > copy; echo out; echo error >&2; touch $(seq 31); exit 7"
    outcome = cli("agent", "--", "sh", "-c", script, stdin=b"given", status=7)
    assert (outcome.out, "error\n" in outcome.err) == ("out\n", True)
    assert "The plan has more than 30 changes." in outcome.err
    assert "+given" in cli("diff", "copy").out
    # Nothing could tell this program of the revert, so the status does.
    assert "reverted by" in cli("agent", "--", "sh", "-c", "sleep 0.3; rm ../LICENSE", status=125).err
    (here / "later").mkdir()
    monkeypatch.chdir(here / "later")
    assert "The plan has no folder later" in cli("agent", "--", "true", status=125).err


def test_a_program_with_no_profile_can_have_a_gateway(cli, model):
    flags = ("--provider", "anthropic", "--model-url", model.url)
    cli("agent", *flags, "--", "curl", "-sS", "{{gateway.anthropic}}/v1/messages", "-d", '{"messages": []}')
    assert [request.key for request in model.requests] == [KEY]


def test_a_host_is_reached_only_if_it_is_allowed(cli, model):
    host = model.url.removeprefix("http://")
    fetch = ("--", "curl", "-sS", "--noproxy", "", f"{model.url}/page")
    assert f"It was kept from {host}." in cli("agent", "--allow-host", "docs.invalid", *fetch).err
    assert model.requests == []
    cli("agent", "--allow-host", host, *fetch)
    assert [request.path for request in model.requests] == ["/page"]


def test_what_is_missing_gives_one_line_and_starts_no_plan(cli, own_home, monkeypatch):
    assert "npm install -g @openai/codex" in cli.refusal("agent", "--as", "codex", "--", "absent", status=127)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert cli.refusal("agent", "claude", status=125) == "claude has no key for its model. Set ANTHROPIC_API_KEY."
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "a-login")
    assert "--share-login" in cli.refusal("agent", "claude", status=125)
    assert "only one of" in cli.refusal("agent", "--no-key", "--key-secret", "A", "claude", status=2)
    assert "do not go with --plan" in cli.refusal("agent", "--plan", "7QK2", "--exclude", "a", "claude", status=2)


def test_on_a_cluster_the_key_is_a_secret_and_the_program_is_the_sandboxs(cli, model, monkeypatch):
    cli("resource", "add", "app", ".")
    cli("project", "create", "app", "--resource", "app")
    monkeypatch.setattr(wrapping, "_is_remote", lambda _: True)
    plan = cli.json("plan", "open", "app", "--live")["plan_id"]
    ask = ("--provider", "anthropic", "curl", "-sS", "{{gateway.anthropic}}/v1/messages", "-d", '{"messages": []}')
    assert "TAKEBACK_SECRET_ANTHROPIC_API_KEY" in cli.refusal("agent", "--plan", plan, *ask, status=125)
    monkeypatch.setenv("TAKEBACK_SECRET_ANTHROPIC_API_KEY", "the-key-of-the-team")
    assert "The plan has no changes." in cli("agent", "--plan", plan, *ask).err
    assert [request.key for request in model.requests] == ["the-key-of-the-team"]
    assert "The sandbox has no program 'claude'" in cli("agent", "--plan", plan, "claude", status=127).err
    assert f"takeback plan apply {plan[-8:]}" in cli("agent", "--plan", plan, "touch", "new").err
    not_live = cli.json("plan", "open", "app")["plan_id"]
    assert "--live" in cli.refusal("agent", "--plan", not_live, "true", status=125)


def test_hooks_that_never_fire_are_reported(cli, model):
    model.script(Answer(), Answer())
    request = json.dumps({"messages": [{"role": "user", "content": "Go on."}], "tools": [{"name": "Bash"}]})
    ask = f'curl -sS "$ANTHROPIC_BASE_URL/v1/messages" -H "content-type: application/json" -d {shlex.quote(request)}'
    script = f"touch new; {ask}; touch newer; {ask}"
    outcome = cli("agent", "--as", "claude", "--", "sh", "-c", script)
    assert outcome.err.count("have not fired") == 1
    assert cli("diff", "--name-only").out == "new\nnewer\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "words"), [(("back", "last"), b"taken back. Run it again"), (("discard",), b"was cancelled")]
)
def test_a_second_terminal_can_end_it(cli, command, words):
    with closing(Window(None, "agent", "claude")) as window:
        window.expect(b"started with", then=lines(FULL_SCREEN, "touch new"))
        window.expect(b"finished: touch new")
        cli(*command)
        assert window.finish(words) == 125
        assert b"\x1b[<99u\x1b[?1049l\x1b[<99u\x1b[>4m" in window.shown


@pytest.mark.slow
@pytest.mark.parametrize("how", ["closed terminal", "SIGHUP"])
def test_a_hang_up_stops_it_and_loses_nothing(cli, how):
    with closing(Window(None, "agent", "claude")) as window:
        window.expect(b"started with", then=lines("touch new; while echo run''ning; do sleep 0.05; done"))
        window.expect(b"running")
        if how == "SIGHUP":
            window.process.send_signal(signal.SIGHUP)
        else:
            window.hang_up()
        assert window.process.wait(30) == 129
    assert cli("diff", "--name-only").out == "new\n"
    assert not cli.json("plan", "stop", "claude")["was_running"]


@pytest.mark.slow
@pytest.mark.usefixtures("stack")
def test_the_person_learns_of_each_gate(cli):
    ask_before_each_step(cli)
    with closing(Window(None, "agent", "claude")) as window:
        window.expect(b"Waiting until someone runs")
        cli("plan", "approve", "last")
        window.expect(b"started with", then=lines(FULL_SCREEN))
        window.expect(b"[takeback] Waiting for `takeback plan approve")
        cli("plan", "approve", "last", "--detach")
        window.expect(b"finished: printf", then=lines("touch new"))
        window.expect(b"\a\x1b7\x1b[H")
        window.expect(last_decision(cli)["decision_id"][-8:].encode())
        cli("plan", "reject", "last")
        window.expect(b"\x1b[2K\x1b8", then=lines("quit"))
        assert window.finish(b"rejected") == 0
    assert cli("diff", "--name-only").out == ""


@pytest.mark.slow
@pytest.mark.usefixtures("stack")
def test_a_caller_that_does_not_wait_leaves_nothing_at_a_gate(cli):
    ask_before_each_step(cli)
    assert "a gate asks first" in cli("agent", "--fail-if-waiting", "claude", status=3).err
    assert last_decision(cli)["status"] == "rejected"
    with subprocess.Popen([COMMAND, "agent", "claude"], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as waiting:
        assert b"Waiting until" in waiting.stderr.readline()
        waiting.send_signal(signal.SIGINT)
        assert waiting.wait() == 130
    assert last_decision(cli)["status"] == "rejected"
