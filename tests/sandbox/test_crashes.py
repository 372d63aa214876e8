"""The sandbox service is killed, and then something else goes wrong too. `tests/crashes` kills it at every point."""

import fcntl
import os
import select
import subprocess
import tempfile
from pathlib import Path

import pytest

from takeback_sandbox.git.remote import Remote
from takeback_sandbox.host.temporary import temporary_folder
from takeback_sandbox.resources.allowed_locations import AllowedLocations
from takeback_shared.ids import new_id
from tests.sandbox.support import with_own_services
from tests.support.plans import eventually
from tests.support.sandboxes import WorkspaceHandle, add_resource, git, make_folder, walk

FILES = {"edited": "1", "gone/x": "1", "becomes-folder": "1"}
WORK = "echo 2 > edited; rm -r gone becomes-folder; mkdir becomes-folder; ln -s x becomes-folder/y"


@pytest.fixture
def crash(services, fork_server):
    """Runs a call with the sandbox service in a process that dies at its nth fault point. Returns whether it did."""

    def run(point, nth, call):
        services.stop("sandbox")
        try:
            return fork_server.run_until_fault(services, "sandbox", f"{point}:{nth}", call)
        finally:
            services.start("sandbox")

    return run


@pytest.mark.slow
@with_own_services
def test_an_undo_after_a_crash_keeps_what_a_person_wrote_since(services, user_folder, fork_server):
    workspace = WorkspaceHandle(
        services, add_resource(services, "repo", make_folder(user_folder, {"a": "old", "b": "old"}))
    )
    workspace.shell("echo new | tee a b")
    reviewed = workspace.checkpoint()
    services.stop("sandbox")
    assert fork_server.run_until_fault(
        services, "sandbox", "sandbox.apply.before_applied", lambda: workspace.apply(reviewed)
    )
    (user_folder / "a").write_text("theirs")
    services.start("sandbox")
    assert [(user_folder / name).read_text() for name in "ab"] == ["theirs", "old"]
    assert [path.read_text() for path in user_folder.glob(".takeback-apply-*/old.*")] == ["old"]


@with_own_services
@pytest.mark.slow
@pytest.mark.parametrize("point", ["after_committing", "branch"])
def test_a_branch_is_pushed_once(services, user_folder, tmp_path, crash, point):
    remote = tmp_path / "remote.git"
    git(make_folder(user_folder, FILES, repository=True), "clone", "--bare", user_folder, remote)
    workspace = WorkspaceHandle(services, add_resource(services, "repo", f"file://{remote}"))
    workspace.shell(WORK)
    reviewed = workspace.checkpoint()
    request_id = new_id()
    assert crash(f"sandbox.apply.{point}", 1, lambda: workspace.apply(reviewed, request_id, branch="work"))
    assert bool(git(remote, "branch", "--list", "work")) == (point == "branch")
    receipt = workspace.apply(reviewed, request_id, branch="work").receipt
    assert git(remote, "rev-list", "main..work") == receipt.deliveries[0].commit


@pytest.mark.slow
@with_own_services
def test_a_rollback_that_was_cut_short_is_pending_until_its_repeat(open_workspace, crash):
    workspace = open_workspace("copy_on_write", FILES)
    old = walk(workspace.files)
    workspace.shell(WORK)
    new = walk(workspace.files)
    request_id = new_id()
    assert crash("sandbox.write.drafted", 2, lambda: workspace.restore(workspace.base, request_id))
    assert workspace.open().restore_pending
    saved = workspace.restore(workspace.base, request_id).saved_checkpoint_id
    assert walk(workspace.files) == old
    assert not workspace.open().restore_pending
    workspace.restore(saved)
    assert walk(workspace.files) == new


def test_a_start_deletes_the_temporary_folders_that_nobody_holds(services, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with temporary_folder() as in_use:
        abandoned = make_folder(in_use.with_name(in_use.name[:-16] + "0" * 16), {"source": "private"})
        services.restart("sandbox")
        assert in_use.exists()
        assert not abandoned.exists()
    assert not in_use.exists()


@with_own_services
def test_a_start_ends_a_command_whose_outer_process_died_before_it_let_the_inner_one_go(services):
    info_read, info = os.pipe()
    os.write(info, bytes(fcntl.fcntl(info, fcntl.F_GETPIPE_SZ)))  # The outer process stops at its report.
    mounts = ["--ro-bind", "/", "/", "--bind", services.home / "sandbox/trash", "/tmp"]
    command = ["bwrap", "--unshare-pid", *mounts, "--info-fd", str(info), "--block-fd", "0", "true"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, pass_fds=[info]) as outer:
        eventually(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text)
        outer.kill()
        outer.wait()
        assert not select.select([outer.stdout], [], [], 0)[0], "the inner process still holds the pipe"
        services.restart("sandbox")
        assert select.select([outer.stdout], [], [], 30)[0]
    os.close(info_read)
    os.close(info)


def test_a_checkout_of_a_url_that_was_half_made_is_finished(user_folder, tmp_path):
    make_folder(user_folder, {"a": "1"}, repository=True)
    half = make_folder(tmp_path / "checkout", {".git/HEAD": "ref: refs/heads/master\n", ".git/config.lock": ""})
    anywhere = AllowedLocations(is_enforced=False, roots=[], hosts=[], private_folders=[])
    assert walk(Remote(f"file://{user_folder}").update(half, anywhere)) == walk(user_folder)


@pytest.fixture
def cut_short(services, user_folder, fork_server):
    """Leaves the sandbox service stopped, with every path of an Apply swapped and nothing committed."""
    workspace = WorkspaceHandle(
        services, add_resource(services, "repo", make_folder(user_folder, FILES, repository=True), "copy_on_write")
    )
    old = walk(user_folder)
    workspace.shell(WORK)
    reviewed = workspace.checkpoint()
    services.stop("sandbox")
    point = "sandbox.apply.before_applied"
    assert fork_server.run_until_fault(services, "sandbox", point, lambda: workspace.apply(reviewed))
    return old


@pytest.mark.slow
@with_own_services
def test_an_undo_waits_for_a_disk_that_is_not_mounted_yet(services, user_folder, cut_short):
    away = user_folder.rename(user_folder.with_name("away"))
    services.start("sandbox").stop("sandbox")
    user_folder.mkdir()
    services.start("sandbox").stop("sandbox")
    away.rename(user_folder)
    services.start("sandbox")
    assert walk(user_folder) == cut_short


@pytest.mark.slow
@with_own_services
def test_git_neither_cleans_nor_commits_what_an_undo_needs(services, user_folder, cut_short):
    git(user_folder, "add", "-A")
    git(user_folder, "clean", "-fd")
    assert "takeback" not in git(user_folder, "ls-files")
    services.start("sandbox")
    assert walk(user_folder) == cut_short


@pytest.mark.slow
@with_own_services
def test_a_displaced_folder_that_holds_a_persons_file_is_kept(services, user_folder, cut_short, caplog):
    (displaced,) = (path for path in user_folder.glob(".takeback-apply-*/old.*") if path.is_dir())
    (displaced / "late").write_text("theirs")  # As from a shell whose working folder it is.
    (user_folder / "gone").mkdir()
    services.start("sandbox")
    assert (displaced / "late").read_text() == "theirs"
    assert f"gone is kept as {displaced}" in caplog.text
