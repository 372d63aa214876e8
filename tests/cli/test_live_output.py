"""Output that comes in pieces is shown as it would be whole."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from takeback_client.cli.live_output import show_as_text
from takeback_client.cli.screen import Screen
from takeback_client.values import as_text
from tests.support.cli import Stream
from tests.support.plans import eventually

PIECES = st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\r\n", b"\x1b[2J", b"\xc3", b"\xa9", b"\xe2\x80\xae", b"\t"]))


@given(PIECES)
def test_the_cuts_make_no_difference(pieces):
    whole, cut = Stream(), Stream()
    show_as_text(Screen(whole), [b"".join(pieces)])
    show_as_text(Screen(cut), pieces)
    assert cut.written() == whole.written()
    assert not set(cut.written()) & set(b"\x1b\r")
    if not b"".join(pieces).endswith((b"\r\r\n", b"\r\n\r", b"\n\r")):
        stored = Stream()
        Screen(stored).block(as_text(b"".join(pieces)))
        assert cut.written() == stored.written()


def test_a_background_step_is_listed_read_and_stopped(cli, app):
    plan = cli.json("plan", "open", "app", "--live")["plan_id"]
    started = cli(
        "plan", "step", plan, "--background", "--name", "server", "--", "sh", "-c", "printf 'up\\033'; sleep 99"
    )
    assert "left running" in started.err
    assert "takeback plan stop" in started.err
    [process] = cli.json("plan", "status", plan)["processes"]
    assert (process["name"], process["state"]) == ("server", "running")
    assert "server  running" in cli("plan", "status", plan).out
    assert "in the background" in cli("plan", "explain", process["decision_id"]).out

    assert cli("plan", "stop", process["decision_id"]).out.startswith("Stopped")
    assert cli("plan", "output", process["decision_id"], "--follow").out == "up\\x1b\n[takeback: stopped]\n"
    assert cli.json("plan", "output", process["decision_id"])["output"].startswith("up\x1b")
    assert "server  ended, exit 143" in cli("plan", "status", plan).out
    assert cli.json("plan", "stop", process["decision_id"])["was_running"] is False


@pytest.fixture
def guarded(cli, app, tmp_path):
    rule = tmp_path / "rule.yaml"
    rule.write_text("name: no-locks\nprotect: ['*.lock']\n")
    return cli.json("plan", "open", "app", "--live", "--invariant", rule)["plan_id"]


@pytest.mark.parametrize("command", ["plan step {} -- true", "plan diff {}", "checkpoint create {}"])
def test_the_command_that_reverts_an_outside_change_says_so(cli, guarded, command):
    script = "trap 'touch a.lock notes; exit' TERM; echo ready; sleep 99 & wait"
    writer = cli.json("plan", "step", guarded, "--background", "--", "sh", "-c", script)["decision_id"]
    eventually(lambda: "ready" in cli("plan", "output", writer).out)
    cli("plan", "stop", writer)

    words = command.format(guarded).split()
    assert re.search("between steps .* put back .*a.lock.*notes", cli(*words).err)
    assert "between steps" not in cli(*words).err


def test_a_process_that_outlives_a_restore_is_named(cli, guarded):
    cli("plan", "step", guarded, "--background", "--name", "server", "--", "sleep", "99")
    before = cli.json("checkpoint", "create", guarded)["checkpoint_id"]
    stale = re.compile("server.* may still hold what was taken back")
    assert not stale.search(cli("plan", "rollback", guarded, before).out)

    assert stale.search(cli("plan", "step", guarded, "--", "touch", "a.lock", status=1).err)
    cli("plan", "step", guarded, "--", "touch", "notes")
    assert stale.search(cli("plan", "rollback", guarded, before).out)


def test_a_command_that_must_wait_names_the_step_that_comes_first(cli, plan, monkeypatch):
    monkeypatch.setattr("takeback_client.cli.progress._QUIET_SECONDS", -1)
    cli("plan", "step", plan, "--detach", "--name", "slow one", "--", "sleep", "1")
    eventually(lambda: "slow one" in cli("plan", "status", plan).out)
    assert re.search(r"\(slow one\) comes first.*takeback plan stop", cli("plan", "step", plan, "--", "true").err)


def test_a_rollback_says_which_processes_it_stopped(cli, app):
    plan = cli.json("plan", "open", "app", "--live")
    cli("plan", "step", plan["plan_id"], "--background", "--", "sleep", "99")
    assert "left running is stopped" in cli("plan", "rollback", plan["plan_id"], plan["head_checkpoint_id"]).out


@pytest.mark.parametrize(
    ("flags", "status", "advice"),
    [
        (["--background"], 1, "plan open PROJECT --live"),
        (["--background", "--stdin"], 2, "Leave out --stdin"),
        (["--tty", "--detach"], 2, "Leave out --stdin and --tty"),
        (["--tty", "--format", "json"], 2, "Leave out --format json"),
    ],
)
def test_flags_that_cannot_work_are_refused(cli, plan, flags, status, advice):
    assert advice in cli("plan", "step", plan, *flags, "--", "true", status=status).err
