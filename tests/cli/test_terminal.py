"""The installed command on a real terminal, with real interactive programs in the step."""

import os
import signal
from contextlib import closing

import pytest

from tests.support.cli import make_app
from tests.support.daemon import Daemon
from tests.support.plans import eventually
from tests.support.processes import Sleeper
from tests.support.window import Window

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    top = tmp_path_factory.mktemp("terminal")
    with Daemon(top / "home", TAKEBACK_STEP_INPUT_LEASE_SECONDS="3") as running:
        client = running.start().client()
        client.resources.add("app", str(make_app(top / "app")))
        client.projects.create("app", ["app"])
        yield running


@pytest.fixture
def plan(daemon):
    opened = daemon.client().open_plan("app", automation_profile="trusted", live=True)
    yield opened
    opened.cancel()


@pytest.fixture
def step(daemon, plan):
    windows = []

    def open_window(*arguments):
        windows.append(Window(daemon, "plan", "step", plan.plan_id, *arguments))
        return windows[-1]

    yield open_window
    for window in windows:
        window.close()


def test_vim_edits_a_file_and_its_stored_output_is_text(daemon, plan, step):
    window = step("--tty", "--", "vim.tiny", "-u", "NONE", "util.py")
    window.expect(b"double", then="Go# café\x1b:wq\r".encode())
    assert window.finish() == 0
    assert b"\x1b[?1049h" in window.shown
    assert plan.shell("tail -1 util.py").output == "# café\n"
    edit = next(each for each in plan.decisions() if each.name.startswith("vim"))
    stored = daemon.run("plan", "output", edit.decision_id).stdout
    assert "\\x1b[?1049h" in stored
    assert "\x1b" not in stored


def test_pdb_takes_commands_and_ctrl_c(step):
    program = "import time; breakpoint()\nprint('wait' + 'ing')\nwhile True:\n time.sleep(0.01)"
    window = step("--tty", "--", "python3", "-c", program)
    window.expect(b"(Pdb) ", then=b"p 6 * 7\r")
    window.expect(b"42", then=b"continue\r")
    window.expect(b"waiting", then=b"\x03")
    window.expect(b"Program interrupted")
    window.expect(b"(Pdb) ", then=b"import os; os._exit(0)\r")
    assert window.finish() == 0


def test_git_stages_a_hunk(plan, step):
    plan.shell("echo '# one' >> main.py; echo '# two' >> util.py")
    window = step("--tty", "--", "git", "add", "-p")
    window.expect(b"Stage this hunk", then=b"n\r")
    window.expect(b"Stage this hunk", then=b"y\r")
    assert window.finish() == 0
    assert plan.shell("git diff --cached --name-only").output == "util.py\n"


def test_the_terminal_follows_the_window(step):
    window = step("--tty", "--", "sh", "-c", "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.01; done")
    window.expect(b"24 80")
    window.resize(50, 132)
    window.expect(b"50 132")
    assert window.finish() == 0


def test_piped_input_arrives_whole(daemon, plan):
    text = "line\n" * 500_000
    counted = daemon.json("plan", "step", plan.plan_id, "--stdin", "--", "wc", "-l", stdin=None, input=text)
    assert counted["output"] == "500000\n"
    first = daemon.run("plan", "step", plan.plan_id, "--stdin", "--", "head", "-1", stdin=None, input=text)
    assert first.stdout == "line\n"
    assert "Input did not reach" not in first.stderr
    on_a_terminal = daemon.run("plan", "step", plan.plan_id, "--tty", "--", "wc", "-c", stdin=None, input="open")
    assert on_a_terminal.stdout.endswith("4\n")


def test_ctrl_c_reaches_a_step_that_reads_standard_input(step):
    window = step("--stdin", "--", "sh", "-c", "echo ready; cat")
    window.expect(b"ready", then=b"\x03")
    assert window.finish() == 1
    window.expect(b"exit 130")


def test_a_step_at_a_gate_keeps_its_terminal(daemon, plan, step):
    window = step("--tty", "--network", "--", "sh", "-c", "printf 'name? '; read name; echo hello $name")
    window.expect(b"plan approve")
    daemon.run("plan", "approve", plan.refresh().latest.waiting_for.decision_id, "--detach")
    window.expect(b"name? ", then=b"Ada\r")
    window.expect(b"hello Ada")
    assert window.finish() == 0


@pytest.mark.parametrize("on_hang_up", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_closed_window_leaves_the_plan_usable_and_no_process(plan, step, on_hang_up):
    sleeper = Sleeper()
    before = signal.signal(signal.SIGHUP, on_hang_up)
    window = step("--tty", "--", "sh", "-c", f"trap '' HUP TERM; echo ready; {sleeper}")
    signal.signal(signal.SIGHUP, before)
    window.expect(b"ready")
    window.hang_up()
    assert plan.shell("true").ok
    assert [each.exit_code for each in plan.decisions()][-2:] == [129, 0]
    assert sleeper.count == 0


def test_a_killed_daemon_leaves_the_plan_usable_and_no_process(daemon, plan, step):
    left, running = Sleeper(), Sleeper()
    plan.shell(f"trap '' HUP TERM; setsid {left} &")
    window = step("--tty", "--", "sh", "-c", f"touch half; printf '\\33[?1049;1000h'; echo ready; {running}")
    window.expect(b"ready")
    os.kill(daemon.pid, signal.SIGKILL)
    eventually(lambda: left.count + running.count == 0)
    window.expect(b"\x1b[?1049l\x1b[?1000l")
    assert window.finish() == 1
    window.expect(b"cut short")
    listed = daemon.run("plan", "step", plan.plan_id, "--", "sh", "-c", "! ls half")
    assert window.shown.count(b"is gone") + listed.stderr.count("is gone") == 1
    assert plan.shell("true").ok
    assert not plan.latest.warnings


def test_do_gives_the_command_a_terminal_and_a_replay_keeps_what_was_typed(cli, here):
    cli("do", "--name", "first", "--", "touch", "first")
    with closing(Window(None, "do", "vim.tiny", "-u", "NONE", "util.py")) as window:
        window.expect(b"double", then=b"Go# typed\x1b:wq\r")
        assert window.finish() == 0
    with closing(Window(None, "do", "sh", "-c", "ls > listing; exit 7")) as window:
        assert window.finish() == 7

    undone = cli.json("undo", "first", "--replay")
    assert (len(undone["kept"]), len(undone["rerun"])) == (1, 1)
    assert cli("do", "--", "sh", "-c", "tail -1 util.py; grep -c first listing", status=1).out == "# typed\n0\n"


def test_long_output_goes_to_the_pager_and_short_output_does_not(cli, here):
    cli("do", "--", "sh", "-c", "seq 20000 > numbers")
    for arguments, pager, expected in [
        (["diff"], "sed 's/^/paged: /' | tail -1", b"paged: \x1b[32m+20000"),
        (["diff"], "head -1; echo left", b"left"),
        (["log"], "echo paged", b"1 change"),
    ]:
        with closing(Window(None, *arguments, PAGER=pager)) as window:
            window.expect(expected)
            assert window.process.wait(30) == 0
