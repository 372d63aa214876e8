"""Runs every example in every command's help, with real ids for the made-up ones."""

import os
import re
import shlex
import signal
import subprocess
import textwrap

import pytest

from takeback_local.main import COMMANDS
from tests.support.daemon import COMMAND, Daemon
from tests.support.stand_in_agent import install_stand_in

PLAN = "7QK2"
DECISION = "3MRT"
CHECKPOINT = "9XWD"
CATALOG = [words for words in COMMANDS if re.match("resource|project|action|profile|invariant|token|schema", words)]
ON_PLANS = [words for words in COMMANDS if re.match("plan (?!forward)|checkpoint|run|clean|events", words)]
SHORT = ["do", "log", "diff", "undo", "back", "apply", "discard", "database"]
OTHERS = [
    "agent",
    "shell",
    "plan forward",
    "demo",
    "doctor",
    "mcp",
    "completion",
    "daemon start",
    "daemon status",
    "daemon stop",
    "serve",
    "migrate",
]


@pytest.fixture
def examples(offline):
    def of(words):
        usage, _, found = offline(*words.split(), "--help").out.partition("Example:\n")
        assert "--format [text|json]" in usage
        assert f"takeback {words}" in found
        return textwrap.dedent(found).replace("\\\n", "").splitlines()

    return of


@pytest.fixture
def run(offline, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("PATH", f"{COMMAND.parent}:{os.environ['PATH']}")

    def line(example, **replacements):
        """A line that needs a shell gets one. The rest run in this process, which is quicker."""
        for made_up, real in replacements.items():
            example = example.replace(made_up, real)
        if example.startswith("takeback ") and not re.search(" ([>|]|--tty) ", example):
            return offline(*shlex.split(example)[1:], stdin=b"y\n" * 2, terminal=True).out
        return subprocess.check_output(["bash", "-euo", "pipefail", "-c", example], stdin=subprocess.DEVNULL, text=True)

    return line


def test_no_command_is_left_out():
    assert sorted(CATALOG + ON_PLANS + SHORT + OTHERS) == sorted(COMMANDS)


def test_the_catalog(cli, beside_the_examples, examples, run, postgres):
    real = {"postgresql://localhost/shop": postgres.new_database(), "$PLAN_ID": "0" * 26}
    removals = [words for words in reversed(CATALOG) if words.endswith("remove")]
    for words in [words for words in CATALOG if words not in removals] + removals:
        if words == "invariant list":
            real[PLAN] = cli.json("plan", "open", "shop")["plan_id"]
        for example in examples(words):
            run(example, **real)
    assert [each["name"] for each in cli.json("resource", "list")] == ["local/db"]
    assert cli.json("project", "list") == cli.json("action", "list") == cli.json("invariant", "list") == []
    assert '"title": "Action"' in (beside_the_examples.parent / "action.schema.json").read_text()


@pytest.mark.slow
def test_plans_and_checkpoints(cli, beside_the_examples, examples, run):
    cli("resource", "add", "app", "app")
    cli("project", "create", "shop", "--resource", "app")
    cli("action", "create", "--config", "examples/rename-module.yaml")

    def plan_with_a_step(*command, profile="trusted"):
        plan = cli.json("plan", "open", "shop", "--automation-profile", profile)["plan_id"]
        step = cli.json("plan", "step", plan, "--", *(command or ("sh", "-c", "echo '# Mine' >> main.py")))
        return {PLAN: plan, DECISION: step["decision_id"], CHECKPOINT: step["run"]["after_checkpoint_id"] or ""}

    def plan_after(verb, *flags):
        ids = plan_with_a_step()
        cli("plan", verb, ids[PLAN], *flags)
        return ids

    shared = plan_with_a_step()
    states = {
        **dict.fromkeys(["plan cancel", "plan correct", "plan undo", "plan apply"], plan_with_a_step),
        **dict.fromkeys(["plan approve", "plan reject"], lambda: plan_with_a_step(profile="review")),
        "plan bisect": lambda: plan_with_a_step("rm", "util.py"),
        "plan watch": lambda: plan_after("cancel"),
        "plan revert": lambda: plan_after("apply", "--yes"),
    }
    # What changes the folder comes last, since the shared diff and a new branch both need it as it was committed.
    for words in sorted(ON_PLANS, key=lambda words: words in ("plan apply", "plan revert")):
        for example in reversed(examples(words)):
            ids = states[words]() if words in states else shared
            run(example, **ids)
    assert (beside_the_examples / "main.py").read_text().count("# Mine") == 3
    assert {"review.html", "audit.json", "as-it-was"} < set(os.listdir())


@pytest.mark.slow
def test_the_machine(cli, plan, examples, run, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / ".config/fish").mkdir(parents=True)
    assert "now says Hello" in run(*examples("demo"))
    assert "all four answer" in run(*examples("doctor"))
    # It serves until its input ends, which here is at once.
    assert run(f"true | {examples('mcp')[0]}", **{PLAN: plan}) == ""
    for example in examples("completion"):
        run(example)
    press_tab = 'COMP_WORDS=(takeback plan open a) COMP_CWORD=3; _takeback_completion takeback; echo "${COMPREPLY[@]}"'
    assert run(f"source ~/.bashrc; {press_tab}") == "app\n"


@pytest.mark.slow
def test_the_daemon_and_a_service_on_its_own(examples, run, monkeypatch, tmp_path, postgres):
    with Daemon(tmp_path / "own") as daemon:
        monkeypatch.setenv("TAKEBACK_HOME", str(daemon.home.path))
        assert f"process {daemon.start().pid}" in run(*examples("daemon start"))
        assert f'"pid": {daemon.pid}' in run(*examples("daemon status"))
        run(*examples("daemon stop"))
        assert daemon.pid is None
    assert "up to date" in run(*examples("migrate"), **{"postgresql://plan@db/plan": postgres.new_database()})
    [example] = examples("serve")
    monkeypatch.setenv("TAKEBACK_LLM_TIMEOUT_SECONDS", "5")  # The plan service's, and nearly one of the sandbox's.
    with subprocess.Popen(
        ["bash", "-c", f"exec env {example.replace(':7003', ':0')}"], stdout=subprocess.PIPE
    ) as server:
        try:
            assert b"listening on 127.0.0.1:" in server.stdout.readline()
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


@pytest.mark.slow
def test_forwarding(cli, app, examples):
    plan = cli.json("plan", "open", "app", "--live")["plan_id"]
    for example in examples("plan forward"):
        # Any free port stands in for the example's own.
        words = re.sub(r"(\d+)(:\d+)?$", r"\1:0", example).replace(PLAN, plan).split()
        with subprocess.Popen([COMMAND, *words[1:]], stdout=subprocess.PIPE, text=True) as forwarder:
            assert "127.0.0.1:" in forwarder.stdout.readline()
            forwarder.send_signal(signal.SIGINT)
        assert forwarder.returncode == 130


@pytest.mark.slow
def test_the_short_commands(cli, here, examples, run):
    for words in SHORT:
        for example in examples(words):
            if not example.endswith("--redo"):
                subprocess.run(["git", "checkout", "--quiet", "."], check=True)
                cli("discard", status=None)
                run(examples("do")[0])
            run(example)
    assert "twice" not in (here / "util.py").read_text()


@pytest.mark.slow
def test_wrapped_programs(cli, here, own_home, examples, run, monkeypatch):
    install_stand_in(own_home, monkeypatch, "claude", "codex")
    monkeypatch.setenv("SHELL", "/bin/bash")
    for example in examples("agent"):
        run(example)
    for example in examples("shell"):
        subprocess.run(["bash", "-euo", "pipefail", "-c", example], input=b"true\n", check=True)
    assert "notes.txt" in cli("diff", "--name-only").out


def test_the_short_commands_come_first(offline):
    assert re.search(r"In any repository or folder:\n  do .*Other commands:\n", offline("--help").out, re.DOTALL)
