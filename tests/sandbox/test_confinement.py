"""What a step can and cannot do. Everything that it aims at is set up by the test."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from takeback.sandbox.v1.workspace_pb2 import DiagnoseRequest, RunToolRequest
from takeback_sandbox.process.bubblewrap import find_bubblewrap
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.process.launcher import Launcher
from takeback_sandbox.process.masking import SecretMasker
from takeback_shared.errors import AbortedError, DeadlineExceededError, FailedPreconditionError
from tests.sandbox.support import record_calls
from tests.support.plans import eventually
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder

FILES = {"a": "1\n"}
HOLD_MEMORY = "python3 -c 'import time; x = b\"x\" * ({} << 20); time.sleep({})'"


@pytest.fixture
def workspace(open_workspace):
    return open_workspace("copy_on_write", FILES)


@pytest.fixture
def limited(stack, user_folder):
    stack.settings["sandbox"] = {"step_memory_bytes": 100 << 20, "step_output_bytes": 5 << 20}
    return WorkspaceHandle(
        stack.start("sandbox", "checkpoint"), add_resource(stack, "repo", make_folder(user_folder, FILES))
    )


def test_a_step_writes_only_in_its_sandbox_and_its_own_tmp(open_workspace, strategy, user_folder, public_folder):
    public_folder.chmod(0o777)
    workspace = open_workspace(strategy, FILES)
    assert (
        workspace.shell("pwd; touch /tmp/t /dev/shm/t; touch ../beside 2>&-; echo 2 > a; echo out > /dev/stderr")
        == f"{user_folder}\nout"
    )
    for path in ("/x", "/usr/x", "/etc/x", "/dev/x", public_folder / "x"):
        assert workspace.attempt(f"echo 1 > {path}").exit_code != 0, path
    assert workspace.shell("find /proc/sys/kernel/core_pattern /proc/sys/vm -writable") == ""
    assert workspace.attempt("test -e /tmp/t").exit_code == 1
    assert not (user_folder.parent / "beside").exists()


def test_a_step_has_no_privileges_and_none_of_the_services_environment(workspace, monkeypatch):
    monkeypatch.setenv("INHERITED", "1")
    status = dict(
        line.split(":\t") for line in workspace.shell("grep -E '^(Cap|NoNew|Uid)' /proc/self/status").splitlines()
    )
    assert {value for key, value in status.items() if key.startswith("Cap")} == {"0" * 16}
    assert status["NoNewPrivs"] == "1"
    assert set(status["Uid"].split()) == {str(os.geteuid() or 65534)}
    names = {line.partition("=")[0] for line in workspace.shell("env", env={"MINE": "x"}).splitlines()}
    assert names - {"SHLVL", "_"} == {"PATH", "HOME", "TMPDIR", "LANG", "TERM", "PWD", "MINE"}


def test_a_read_only_folder_is_visible_and_takebacks_data_is_not(stack, user_folder, public_folder):
    tools = make_folder(public_folder, {"bin/hello": "#!/bin/sh\necho hello\n", "private/key": "key"})
    (tools / "bin/hello").chmod(0o755)
    (tools / "bin").chmod(0o777)
    stack.settings["sandbox"] = {"private_dirs": [tools / "private"]}
    stack.start("sandbox", "checkpoint")
    workspace = WorkspaceHandle(
        stack, add_resource(stack, "repo", make_folder(user_folder, FILES), read_only=[str(tools)])
    )
    assert workspace.shell(f"hello; ls -A {tools}/private") == "hello"
    for command in (f"touch {tools}/bin/x", f"ls {stack.home}", f"ls {stack.address('sandbox')[5:]}"):
        assert workspace.attempt(command).exit_code != 0, command


def test_a_step_cannot_read_the_services_key_or_token(stack, user_folder, public_folder):
    shown = make_folder(public_folder, {"tls.crt": "certificate", "current/tls.key": "key", "token": "token"})
    (shown / "tls.key").symlink_to("current/tls.key")
    stack.settings["sandbox"] = {"tls_key_file": str(shown / "tls.key"), "token_file": str(shown / "token")}
    stack.start("sandbox", "checkpoint")
    workspace = WorkspaceHandle(
        stack, add_resource(stack, "repo", make_folder(user_folder, FILES), read_only=[str(shown)])
    )
    assert workspace.shell(f"cd {shown}; cat tls.crt tls.key current/tls.key token 2>&-; true") == "certificate"


def test_an_excluded_folder_can_be_shown_read_only(open_workspace, strategy, user_folder):
    workspace = open_workspace(strategy, {"deps/lib": "lib"}, exclude=["deps/"], read_only=[str(user_folder / "deps")])
    assert workspace.shell("cat deps/lib; ! touch deps/new 2>/dev/null") == "lib"
    assert workspace.changed() == []


def test_only_a_step_given_the_network_reaches_it(workspace):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"python3 -c 'import socket; socket.create_connection({server.getsockname()!r})'".replace(
            "'127.0.0.1'", '"127.0.0.1"'
        )
        assert b"Connection refused" in workspace.attempt(command).output
        assert workspace.attempt(command, network=True).exit_code == 0


def test_nothing_outlives_a_step(open_workspace, strategy):
    workspace = open_workspace(strategy, FILES)
    workspace.shell("setsid sh -c 'while :; do echo x >> log; done' & until test -s log; do :; done")
    size = (workspace.files / "log").stat().st_size
    workspace.shell("sleep 0.1")
    assert (workspace.files / "log").stat().st_size == size


def test_arguments_variables_and_output_stay_bytes(workspace):
    hostile = "$(touch x) `touch x` '; touch x; ' \\\n}"
    result = workspace.step(shell={"argv": [b"printf", b"%s\\0", hostile.encode(), b"\xff"]})
    assert result.output == hostile.encode() + b"\0\xff\0"
    assert workspace.shell('printf %s "$V"', env={"V": hostile}) == hostile
    assert workspace.shell(f"cat; printf %s {'x' * 100_000} | wc -c") == "100000"
    assert [workspace.step(shell={"argv": [name]}).exit_code for name in (b"missing", b"-x")] == [127, 127]
    assert workspace.attempt("kill -TERM $$").exit_code == 143
    assert workspace.changed() == []


@pytest.mark.slow
def test_limits_end_a_step(limited):
    slow = limited.attempt("echo started; sleep 30", timeout={"nanos": 200_000_000})
    assert slow.exit_code == 124
    assert slow.output == b"started\n\n[takeback: ended after its time limit of 0.2 s]\n"
    loud = limited.attempt("yes")
    assert loud.exit_code == 137
    assert loud.output_truncated
    assert len(loud.output) <= 1 << 20
    assert b"100 MiB of memory" in limited.attempt(HOLD_MEMORY.format(200, 30)).output
    together = limited.attempt(f"for n in 1 2 3; do {HOLD_MEMORY.format(60, 30)} & done; wait")
    assert together.exit_code == 137
    assert b"100 MiB of memory" in together.output
    full = limited.attempt("head -c 60M /dev/zero > /tmp/big && sleep 30")
    assert (b"No space left" if find_bubblewrap().sizes_tmpfs else b"more than 50 MiB in /tmp") in full.output
    assert limited.shell("grep processes /proc/self/limits").split()[2] == "4096"


def test_a_secret_is_given_by_name_and_masked(workspace, monkeypatch):
    monkeypatch.setenv("TAKEBACK_SECRET_KEY", "hunter2")
    assert workspace.shell('echo "$KEY ${#KEY}"', secrets=["KEY"]) == "*** 7"
    assert workspace.shell('echo "[$KEY$TAKEBACK_SECRET_KEY]"') == "[]"
    with pytest.raises(FailedPreconditionError, match="TAKEBACK_SECRET_HOME"):
        workspace.shell("true", secrets=["HOME"])


@given(st.lists(st.sampled_from([b"ab", b"c", b"abc", b"x", b"a", b"d"])))
def test_a_secret_is_masked_however_the_output_is_cut(reads):
    masker = SecretMasker([b"abc", b"abcd"])
    masked = b"".join(map(masker.mask, reads)) + masker.finish()
    assert masked == b"".join(reads).replace(b"abcd", b"***").replace(b"abc", b"***")


def test_a_higher_epoch_ends_the_running_command(workspace):
    request = RunToolRequest(workspace=workspace.ref, step={"shell": {"command": "touch started; sleep 100"}})
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(workspace.workspaces.RunTool, request)
        eventually((workspace.files / "started").exists)
        workspace.ref.epoch += 1
        workspace.restore(workspace.base)
        assert isinstance(running.exception(), AbortedError)
    assert workspace.changed() == []


def children_of(pid):
    """For a process with one thread, which may have just ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_step_takes_the_process_that_was_forked_ahead_if_that_still_lives(limited, monkeypatch, is_killed):
    started_ahead = []
    start_ahead = Confinement.start_ahead
    monkeypatch.setattr(Confinement, "start_ahead", lambda *given: started_ahead.append(given) or start_ahead(*given))
    forks = record_calls(monkeypatch, Launcher, "fork")
    limited.shell("true")
    eventually(lambda: len(forks) == 2)
    [(confinement, *_)] = started_ahead
    launcher = confinement._launcher._process._running[0].pid
    eventually(lambda: [len(children_of(helper)) for helper in children_of(launcher)] == [1])
    if is_killed:
        [helper] = children_of(launcher)
        os.kill(*children_of(helper), signal.SIGKILL)
        eventually(lambda: not children_of(launcher))
    monkeypatch.setattr(Confinement, "start_ahead", lambda *_: None)
    assert limited.shell("echo next") == "next"
    assert len(forks) == 2 + is_killed


def test_a_process_that_gets_no_command_is_reaped_without_the_help_of_init():
    """In a container, init may never reap it, and its namespaces could then never end."""
    program = """
import ctypes, os
from takeback_sandbox.process.launcher import Launcher
from takeback_sandbox.process.launcher_main import Restraints
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: orphans come here.
launcher = Launcher()
launcher.fork(Restraints()).close()
launcher.close()
try:
    while True:
        print(os.wait()[1])
except ChildProcessError:
    pass
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() in ([], ["0"])


def test_a_command_ends_when_its_caller_gives_up(workspace):
    with pytest.raises(DeadlineExceededError):
        workspace.workspaces.RunTool(
            RunToolRequest(workspace=workspace.ref, step={"shell": {"command": "sleep 100"}}), timeout=0.3
        )
    assert workspace.shell("echo next") == "next"


@pytest.mark.parametrize("allowed", [False, True])
def test_without_bubblewrap_a_command_is_refused_unless_the_operator_allowed_it(
    stack, user_folder, tmp_path, monkeypatch, allowed
):
    broken = make_folder(tmp_path / "bin", {"bwrap": "#!/bin/sh\necho 'bwrap: no user namespaces' >&2; exit 1\n"})
    (broken / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{broken}:{os.environ['PATH']}")
    stack.settings["sandbox"] = {"allow_unconfined": allowed}
    workspace = WorkspaceHandle(
        stack.start("sandbox", "checkpoint"), add_resource(stack, "repo", make_folder(user_folder, FILES, True))
    )
    finding = workspace.workspaces.Diagnose(DiagnoseRequest()).findings[0]
    assert not finding.works
    assert finding.required == (not allowed)
    assert finding.detail == "bwrap: no user namespaces"
    assert workspace.opened.unconfined == allowed
    if allowed:
        assert workspace.shell("echo 2 > a; git status -s") == "M a"
        assert workspace.check(shell={"command": "echo 3 > a"}).exit_code == 0
        assert (workspace.files / "a").read_text() == "2\n"
        assert (user_folder / "a").read_text() == "1\n"
        return
    for _ in range(2):
        with pytest.raises(FailedPreconditionError, match=r"no user namespaces.*TAKEBACK_ALLOW_UNCONFINED"):
            workspace.shell("echo 2 > a")
    assert workspace.changed() == []


def test_the_diagnosis_matches_this_machine(workspace):
    works = {finding.name: finding.works for finding in workspace.workspaces.Diagnose(DiagnoseRequest()).findings}
    assert works["confinement"]
    assert works["git"]
    assert works["snapshot"]
    assert works["overlay"]


@pytest.mark.parametrize("move", ["mv web site", "mv web site; ln -s site web"])
def test_a_read_only_folder_does_not_bring_back_the_folder_that_held_it(open_workspace, user_folder, move):
    make_folder(user_folder, {"web/node_modules/m": "module", "web/a": "1"})
    workspace = open_workspace(
        "copy_on_write", exclude=["node_modules"], read_only=[str(user_folder / "web/node_modules")]
    )
    workspace.shell(move)
    workspace.shell("test -L web || test ! -e web")
    assert b"web" in workspace.changed()
    workspace.restore(workspace.base)
    assert workspace.shell("touch web/new; cat web/node_modules/m") == "module"


def test_a_read_only_folder_that_is_gone_is_named(open_workspace, tmp_path):
    workspace = open_workspace("copy_on_write", {}, read_only=[str(make_folder(tmp_path / "tools", {}))])
    (tmp_path / "tools").rmdir()
    with pytest.raises(FailedPreconditionError, match=r"read-only folder .*tools': it is not there"):
        workspace.shell("true")
