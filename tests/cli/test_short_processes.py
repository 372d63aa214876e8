"""`takeback do` as a process: beside another, under signals, and in a pipeline."""

import json
import signal
import subprocess
import threading

import pytest

from takeback_sandbox.workspaces.registry import WorkspaceRegistry
from tests.support.daemon import COMMAND
from tests.support.plans import eventually
from tests.support.processes import Sleeper

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]


def do(*arguments):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([COMMAND, "do", *arguments], text=True, **pipes)


def test_terminals_that_start_at_once_get_the_same_plan():
    started = [do("--format", "json", "touch", name) for name in "abc"]
    decisions = [json.loads(each.communicate()[0]) for each in started]
    assert [each["status"] for each in decisions] == ["succeeded"] * 3
    assert len({each["plan_id"] for each in decisions}) == 1


def test_ctrl_c_while_a_plan_is_starting_leaves_nothing_behind(stack, cli, monkeypatch):
    is_opening, may_go_on = threading.Event(), threading.Event()
    really_open = WorkspaceRegistry.open

    def open_slowly(*arguments, **more):
        is_opening.set()
        may_go_on.wait(30)
        return really_open(*arguments, **more)

    monkeypatch.setattr(WorkspaceRegistry, "open", open_slowly)
    with do("true") as interrupted:
        assert is_opening.wait(30)
        assert interrupted.stderr.readline().endswith("...\n")
        interrupted.send_signal(signal.SIGINT)
        eventually(lambda: cli.json("plan", "list", "--state", "cancelled"))
        may_go_on.set()
        assert "No plan was started" in interrupted.communicate()[1]
    assert interrupted.returncode == 130
    assert cli.json("resource", "list") == cli.json("project", "list") == []
    eventually(lambda: not list(stack.home.glob("sandbox/workspaces/*")))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_reaches_the_command(number):
    sleeper = Sleeper()
    with do("sh", "-c", f"echo ready; exec {sleeper}") as running:
        assert running.stdout.readline() == "ready\n"
        running.send_signal(number)
        running.wait()
    assert (running.returncode, sleeper.count) == (128 + number, 0)


def test_a_reader_that_has_seen_enough_ends_the_command(cli):
    with do("sh", "-c", "while echo again; do sleep 0.01; done") as running:
        running.stdout.readline()
        running.stdout.close()
        assert running.wait() == 141
    assert cli.json("plan", "explain", "last")["exit_code"] == 143
