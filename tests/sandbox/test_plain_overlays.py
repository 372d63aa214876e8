"""A plain user's sandboxes and checks on overlays. Root has another kind, so it does not collect this."""

import os
import time
from contextlib import suppress
from pathlib import Path

import pytest

from takeback.sandbox.v1.workspace_pb2 import DiagnoseRequest
from takeback.type.v1.workspace_pb2 import STRATEGY_COPY_ON_WRITE
from takeback_shared.errors import FailedPreconditionError
from tests.sandbox.live_writers import LiveWriter
from tests.sandbox.support import told, with_own_services
from tests.support.daemon import Daemon, mounts_under
from tests.support.machines import path_with, path_with_bubblewrap_0_6
from tests.support.processes import Sleeper
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder, walk

FILES = {"a": "1", "d/x": "2", "d/e/y": "3"}
RENAME = "python3 -c \"import os; os.rename('d', 'new')\""


def overlay_finding(workspace):
    return next(each for each in workspace.workspaces.Diagnose(DiagnoseRequest()).findings if each.name == "overlay")


def live_workspace(services, folder, files):
    return WorkspaceHandle(services, add_resource(services, "app", make_folder(folder, files), "overlay"), live=True)


def test_a_folder_that_git_moves_is_checkpointed_watched_and_taken_back(open_workspace, user_folder):
    workspace = open_workspace("git_worktree", FILES)
    assert told(workspace.attempt("git mv d new && git commit -qm Move")) == {}
    assert workspace.stored(workspace.checkpoint()) == walk(workspace.files)
    workspace.shell("echo 4 > new/e/y; mv new d")
    assert [path for path in workspace.changed() if not path.startswith(b".git")] == [b"d/e/y"]
    workspace.restore(workspace.base)
    assert walk(workspace.files) == walk(user_folder)


@pytest.mark.parametrize("strategy", ["overlay", "copy_on_write", "snapshot"])
def test_a_check_runs_on_an_overlay_and_may_rename(open_workspace, services, strategy):
    workspace = open_workspace(strategy, FILES)
    checked = workspace.check(shell={"command": f"cd d/e; (cd ../..; {RENAME}); cat y; stat -f -c %T ."})
    assert checked.output == b"3overlayfs\n"
    assert workspace.changed() == []
    assert len(list(services.home.glob("sandbox/overlays/*"))) == (strategy == "overlay")


@pytest.mark.parametrize("strategy", ["overlay", "copy_on_write", "snapshot"])
def test_a_step_cannot_hide_a_file_from_a_check_by_an_attribute_of_overlays(open_workspace, strategy):
    workspace = open_workspace(strategy, FILES)
    # Before Linux 6.7, an overlay refuses such an attribute.
    workspace.attempt("python3 -c \"import os; os.setxattr('d/x', 'user.overlay.metacopy', b'')\"")
    assert workspace.check(shell={"command": "cat d/x; rm a"}).output == b"2"
    assert workspace.shell("cat a") == "1"


def test_a_hard_link_to_a_file_of_the_base_is_noticed(open_workspace):
    assert told(open_workspace("overlay", FILES).attempt("ln a b")) == {"hard_link_made": [b"a", b"b"]}


def test_a_live_process_goes_on_in_a_folder_that_a_step_renames(services, user_folder):
    workspace = live_workspace(services, user_folder, FILES)
    writer = LiveWriter(workspace)
    writer.run("os.chdir('d/e'); keep_mapped('y')")
    workspace.shell(RENAME)
    workspace.checkpoint()
    writer.run("scribble(); os.mkdir('made')")
    stored = workspace.stored(workspace.checkpoint())
    assert stored == walk(workspace.files)
    assert stored[b"new/e/y"][2] == b"a"
    assert b"new/e/made" in stored


def test_a_pause_waits_for_a_copy_up_that_has_to_move_a_process(services, user_folder):
    workspace = live_workspace(
        services, user_folder, {f"d/{folder}/{name}": "" for folder in "ab" for name in range(400)}
    )
    workspace.shell("cd d/a; sleep 100 &")
    workspace.shell(f"{RENAME} & until ls -A d | grep -q takeback || test -e new; do :; done")
    assert workspace.stored(workspace.checkpoint()) == walk(workspace.files)
    assert workspace.shell("until test -e new; do :; done; find new -type f | wc -l") == "800"


def test_a_mapped_file_is_found_after_it_was_linked(services, user_folder):
    workspace = live_workspace(services, user_folder, FILES)
    writer = LiveWriter(workspace)
    writer.run("keep_mapped('a'); os.link('a', 'b'); os.unlink('b')")
    for letter in (b"a", b"b", b"c"):
        writer.run("scribble()")
        assert workspace.stored(workspace.checkpoint())[b"a"][2] == letter


@pytest.mark.parametrize("is_live", [False, True])
def test_a_command_that_is_killed_while_a_folder_is_copied_up_leaves_it_whole(services, user_folder, is_live):
    make_folder(user_folder, {f"d/{folder}/{name}": "" for folder in range(3) for name in range(400)})
    workspace = WorkspaceHandle(services, add_resource(services, "app", user_folder, "overlay"), live=is_live)
    workspace.shell(f"{RENAME} & until ls -A d | grep -q takeback || test -e new; do :; done; kill -9 $!; wait")
    stored = workspace.stored(workspace.checkpoint())
    assert stored == walk(workspace.files)
    assert {path.replace(b"new", b"d"): held for path, held in stored.items()} == walk(user_folder)


@with_own_services
def test_it_works_with_an_old_bubblewrap_and_after_a_restart(open_workspace, services, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with_bubblewrap_0_6(tmp_path / "bin"))
    workspace = open_workspace("overlay", FILES)
    workspace.shell(RENAME)
    services.restart("sandbox")
    assert workspace.shell("cat new/e/y; ls") == "3a\nnew"
    assert workspace.stored(workspace.checkpoint()) == walk(workspace.files)
    assert "user namespace" in overlay_finding(workspace).detail


@with_own_services
def test_where_overlays_cannot_work_folders_are_copied_and_the_doctor_says_why(open_workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with(tmp_path / "bin", "nsenter", "echo 'nsenter: not today' >&2; exit 1"))
    workspace = open_workspace("auto", FILES)
    assert workspace.opened.sandboxes[0].strategy == STRATEGY_COPY_ON_WRITE
    assert workspace.check(shell={"command": f"{RENAME}; cat new/x"}).output == b"2"
    found = overlay_finding(workspace)
    assert not found.works
    assert "nsenter: not today" in found.detail
    assert "Folders are copied instead" in found.remedy
    with pytest.raises(FailedPreconditionError, match=r"not today\)\. Use the strategy copy_on_write"):
        open_workspace("overlay")


def processes_with_files_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            held = [*map(os.readlink, (process / "fd").iterdir()), (process / "mountinfo").read_text()]
            if any(str(folder) in each for each in held):
                found.append(process)
    return found


def test_a_killed_daemon_leaves_nothing_mounted_or_running_and_its_plan_goes_on(user_folder, tmp_path):
    sleeper = Sleeper()
    with Daemon(tmp_path / "home") as daemon:
        daemon.run("resource", "add", "app", make_folder(user_folder, FILES))
        daemon.run("project", "create", "app", "--resource", "app")
        plan = daemon.json("plan", "open", "app", "--live")["plan_id"]
        daemon.run("plan", "step", plan, "--", "sh", "-c", f"{RENAME}; {sleeper} > /dev/null 2>&1 &")
        assert processes_with_files_in(daemon.home.path / "sandbox/overlays")
        daemon.kill()
        give_up = time.monotonic() + 30
        while left := processes_with_files_in(daemon.home.path):
            assert time.monotonic() < give_up, left
            time.sleep(0.02)
        assert sleeper.count == 0
        assert mounts_under(daemon.home.path) == []
        assert "3overlayfs" in daemon.run("plan", "step", plan, "--", "sh", "-c", "cat new/e/y; stat -fc %T .").stdout
