"""`takeback shell`, with real bash and zsh."""

from contextlib import closing

import pytest

from tests.support.sandboxes import make_folder
from tests.support.window import Window

pytestmark = pytest.mark.parametrize("shell", ["bash", "zsh"])


@pytest.fixture(autouse=True)
def startup_files(here, own_home):
    (here / "takeback.yaml").write_text("invariants: [{name: keep-licence, protect: [LICENSE]}]")
    startup = "PS1='mine> '; HISTCONTROL=ignoreboth; export API_TOKEN=a-secret\nsource ~/.aliases\n"
    make_folder(own_home, {".bashrc": startup, ".zshrc": startup, ".aliases": "alias note='echo noted >'"})


def lines_in_log(cli):
    calls = [each for each in cli.json("log") if "call" in each.get("step", {})]
    return [(each["step"]["call"]["subject"], each["status"], each["exit_code"]) for each in calls]


def test_each_line_is_a_decision(cli, shell):
    typed = [
        "note a",
        "",
        " (touch b)",
        "for i in 1 2\ndo touch c$i; done",
        "rm LICENSE",
        "false",
        "echo $? $API_TOKEN",
    ]
    outcome = cli("shell", shell, stdin="\n".join([*typed, "exit 4\n"]).encode(), status=4)
    assert outcome.out == "1 takeback-left-out\n"
    assert "Takeback: " in outcome.err
    assert lines_in_log(cli) == [
        ("note a", "succeeded", 0),
        ("(touch b)", "succeeded", 0),
        (typed[3], "succeeded", 0),
        ("rm LICENSE", "reverted", 0),
        ("false", "failed", 1),
        (typed[6], "succeeded", 0),
    ]
    assert cli("diff", "--name-only").out == "a\nb\nc1\nc2\n"


def test_a_startup_file_that_misses_something_gives_one_line(cli, own_home, shell):
    (own_home / f".{shell}rc").write_text("source ~/.framework/start\nframework_theme\n")
    outcome = cli("shell", shell, stdin=b"cat /tmp/takeback-shell-start.log\n")
    assert outcome.err.count("does not work in the sandbox") == 1
    assert "framework_theme" in outcome.out


@pytest.mark.slow
@pytest.mark.usefixtures("stack")
def test_a_line_that_is_rejected_does_not_run(cli, shell):
    cli("profile", "default", "review")
    with closing(Window(None, "shell", shell)) as window:
        window.expect(b"Waiting until")
        cli("plan", "approve", "last")
        window.expect(b"(takeback) mine> ", then=b"{ touch a; } > b; (touch c)\r")
        window.expect(b"takeback plan approve")
        cli("plan", "reject", "last")
        window.expect(b"(takeback) mine> ", then=b"exit 0\r")
        assert window.finish(b"The plan has no changes.") == 0


@pytest.mark.slow
def test_ctrl_c_and_a_new_prompt_leave_the_hooks_in_place(cli, shell):
    with closing(Window(None, "shell", shell)) as window:
        window.expect(b"(takeback) mine> ", then=b"echo sl''eeping; sleep 600\r")
        window.expect(b"sleeping", then=b"\x03")
        window.expect(b"(takeback) mine> ", then=b"PS1='new> ' PS0= PROMPT_COMMAND=true\r")
        window.expect(b"(takeback) new> ", then=b"touch a\r")
        window.expect(b"(takeback) new> ", then=b"\x04")
        assert window.finish(b"after 3 decisions") == 0
    assert [exit_code for _, _, exit_code in lines_in_log(cli)] == [130, 0, 0]
