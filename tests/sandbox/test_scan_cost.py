"""The cost of a checkpoint follows the change. These count files read and folders listed, not time."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from takeback_sandbox.files import change_watcher, index, index_file, walk, workers
from takeback_sandbox.files.clock import next_tick
from takeback_sandbox.files.copy_entries import copy_entries
from takeback_sandbox.files.folder import Folder
from tests.sandbox.support import on_every_file_strategy, record_calls
from tests.support import sandboxes as support
from tests.support.disks import needs_root
from tests.support.sandboxes import git, make_folder

FILES = {f"d{number % 20}/f{number}": str(number) for number in range(40)}
EDIT = "echo x | tee -a d1/f1 d2/f2 d3/f3"
EDITED = [b"d1/f1", b"d2/f2", b"d3/f3"]


@pytest.fixture
def work(monkeypatch):
    """Counts what the real functions are asked to do, whether here or in a worker."""
    done = SimpleNamespace(read=[], copied=[], scans=[])
    real_call = workers.FileWorkers.call

    def call(self, paths, function, calls):
        for arguments in calls:
            if function is walk.read_entries:
                done.read += [path for path, _ in arguments[-1]]
            elif function is copy_entries:
                done.copied += arguments[-1]
            elif function is walk.list_tree:
                done.scans += arguments[1]
        return real_call(self, paths, function, calls)

    monkeypatch.setattr(workers.FileWorkers, "call", call)
    done.clear = lambda: [counted.clear() for counted in (done.read, done.copied, done.scans)]
    return done


@pytest.fixture
def workspace(open_workspace, strategy, user_folder, work):
    make_folder(user_folder, FILES, strategy == "git_worktree")
    next_tick()  # A file stamped in the clock's present tick is never trusted.
    workspace = open_workspace(strategy)
    next_tick()
    workspace.snapshot(type="CHECKPOINT_TYPE_POST_EXECUTE")
    work.clear()
    return workspace


@on_every_file_strategy
def test_a_checkpoint_reads_only_what_changed(workspace, work, strategy):
    workspace.checkpoint()
    assert work.read == []
    workspace.shell(EDIT + "; sed -i s/1/2/ d1/f1")
    assert workspace.changed() == sorted(work.read) == EDITED
    assert bool(work.scans) == (strategy == "snapshot")


def test_a_rollback_writes_only_what_differs(workspace):
    workspace.shell(EDIT)
    stamps = {name: os.stat(workspace.files / name).st_ctime_ns for name in FILES}
    workspace.restore(workspace.base)
    assert (
        sorted(name.encode() for name in FILES if os.stat(workspace.files / name).st_ctime_ns != stamps[name]) == EDITED
    )


def is_on_overlay(workspace):
    return workspace.files.stat().st_dev != workspace.folder.stat().st_dev


def test_a_new_folder_costs_a_whole_scan_except_on_an_overlay(workspace, work):
    workspace.shell(EDIT + "; mkdir new")
    assert workspace.changed() == [*EDITED, b"new"]
    assert sorted(work.read) == EDITED
    assert (b"" in work.scans) != is_on_overlay(workspace)


def test_writing_a_file_adds_no_watches_and_new_folders_keep_the_others(workspace, monkeypatch):
    watches = record_calls(monkeypatch, change_watcher.INotify, "add_watch")
    calls = record_calls(monkeypatch, change_watcher.ChangeWatcher, "watch")
    workspace.step(write_file={"path": b"d1/f1", "content": b"new"})
    assert calls == []
    workspace.shell("mkdir $(seq 100)")
    workspace.checkpoint()
    assert len(watches) == (0 if workspace.opened.sandboxes[0].in_place else 100)


def test_on_an_overlay_the_files_of_a_new_folder_are_not_looked_up_one_by_one(open_workspace, monkeypatch):
    workspace = open_workspace("overlay", {"a": "1"})
    workspace.shell("mkdir -p new/inner; cd new/inner; touch $(seq 50)")
    workspace.checkpoint()
    updates = record_calls(monkeypatch, index.Index, "update")
    workspace.shell("mkdir other; ln new/inner/7 other/link; echo x > other/link; rm other/link new/inner/8")
    changed = workspace.snapshot().metadata.extra.diff_paths
    assert [path.partition(b"/")[2] for path in changed] == [b"new/inner/7", b"new/inner/8", b"other"]
    assert {path for _, paths in updates for path in paths} <= {b"new", b"other"}


def test_on_an_overlay_a_new_folder_looks_up_only_the_earlier_changes_that_have_changed_again(
    open_workspace, monkeypatch
):
    workspace = open_workspace("overlay", FILES)
    workspace.shell("for file in */*; do echo x >> $file; done")
    next_tick()
    workspace.snapshot(type="CHECKPOINT_TYPE_POST_EXECUTE")
    updates = record_calls(monkeypatch, index.Index, "update")
    workspace.shell("mkdir other; ln d7/f7 other/link; echo x > other/link; rm other/link")
    changed = workspace.snapshot().metadata.extra.diff_paths
    assert [path.partition(b"/")[2] for path in changed] == [b"d7/f7", b"other"]
    assert {path for _, paths in updates for path in paths} - {b"d7"} == {b"d7/f7", b"other"}


@pytest.mark.parametrize("method", ["open_descriptor", "link_target"])
def test_a_path_that_vanishes_while_it_is_copied_is_left_out(tmp_path, monkeypatch, method):
    source = make_folder(tmp_path / "source", {"open_descriptor": "1"})
    target = make_folder(tmp_path / "target", {})
    (source / "link_target").symlink_to("open_descriptor")
    original = getattr(Folder, method)

    def unlink_first(*arguments):
        (source / method).unlink()
        return original(*arguments)

    monkeypatch.setattr(Folder, method, unlink_first)
    assert copy_entries(bytes(source), bytes(target), None, [method.encode()]) == [None]
    assert os.listdir(target) == []


def test_a_restart_does_not_read_everything_again(workspace, work, services):
    workspace.shell(EDIT)
    services.restart("sandbox")
    assert workspace.changed() == sorted(path for path in work.read if not path.startswith(b".git/")) == EDITED


@on_every_file_strategy
def test_a_second_workspace_reads_and_copies_only_what_changed(
    workspace, open_workspace, strategy, user_folder, work, monkeypatch
):
    monkeypatch.setattr(workers, "_FEW_PATHS", 0)
    on_overlay = is_on_overlay(workspace)
    workspace.close()
    (user_folder / "d1/f1").write_text("edited")
    second = open_workspace(strategy)
    assert {path for path in work.read if not path.startswith(b".git/")} == {b"d1/f1"}
    if on_overlay:
        assert len(work.copied) == 1
    elif strategy == "snapshot":
        assert work.copied == []
    else:
        assert len(work.copied) == len(FILES)
    assert second.stored(second.base) == support.walk(user_folder)


@on_every_file_strategy
def test_a_first_workspace_reads_each_real_file_once(open_workspace, strategy, user_folder, work):
    make_folder(user_folder, FILES, strategy == "git_worktree")
    os.mkfifo(user_folder / "fifo")
    next_tick()
    workspace = open_workspace(strategy)
    read = [path for path in work.read + work.copied if path.startswith(b"d")]
    assert sorted(read) == sorted(name.encode() for name in FILES)
    assert workspace.stored(workspace.base) == support.walk(user_folder)


def test_a_second_workspace_decodes_no_index_and_looks_into_no_unchanged_folder(
    open_workspace, user_folder, monkeypatch
):
    make_folder(user_folder, FILES, repository=True)
    next_tick()
    open_workspace("git_worktree")
    decoded = record_calls(monkeypatch, index_file, "_decode")
    listings = record_calls(monkeypatch, walk, "_listing")
    (user_folder / "d1/f1").write_text("edited")
    git(user_folder, "tag", "later")
    open_workspace("git_worktree")
    assert decoded == []
    assert [prefix for prefix, *_ in listings if not prefix.startswith(b".git/")] == [b"d1/"]


def test_the_first_scan_of_a_copy_looks_into_no_folder(open_workspace, user_folder, monkeypatch):
    make_folder(user_folder, FILES)
    next_tick()
    open_workspace("copy_on_write")
    monkeypatch.setattr(workers, "_BATCH", 1)
    listings = record_calls(monkeypatch, walk, "_listing")
    copy = open_workspace("copy_on_write")
    assert [prefix for prefix, *_ in listings if prefix.startswith(b"d")] == []
    copy.shell(EDIT + "; mkdir new")
    assert copy.changed() == [*EDITED, b"new"]


def test_a_first_checkpoint_opens_no_file_through_the_overlay(open_workspace, monkeypatch):
    devices = set()
    read_start = Folder.read_start

    def noting_device(folder, path, size):
        devices.add(folder.stat(b"").st_dev)
        return read_start(folder, path, size)

    monkeypatch.setattr(Folder, "read_start", noting_device)
    workspace = open_workspace("overlay", {"new": os.urandom(16)})
    assert devices == {workspace.folder.stat().st_dev}


def test_a_file_that_is_edited_between_listing_and_copying_is_stored_as_copied(
    open_workspace, user_folder, monkeypatch
):
    make_folder(user_folder, {"a": "listed", "b": "listed"})
    next_tick()
    list_tree = walk.list_tree

    def edit_afterwards(*arguments):
        monkeypatch.setattr(walk, "list_tree", list_tree)
        listed = list_tree(*arguments)
        (user_folder / "a").write_text("edited since")
        (user_folder / "b").unlink()
        return listed

    monkeypatch.setattr(walk, "list_tree", edit_afterwards)
    for _ in range(2):
        workspace = open_workspace("overlay")
        assert workspace.stored(workspace.base) == support.walk(workspace.files) == support.walk(user_folder)


def test_tracking_an_ignored_file_is_noticed_by_the_next_workspace(open_workspace, user_folder):
    make_folder(user_folder, {".gitignore": "*.tmp\n", "a.tmp": "1"}, repository=True)
    for ignored in (1, 0):
        workspace = open_workspace("git_worktree")
        workspace.shell("echo 2 > a.tmp")
        assert workspace.apply().receipt.ignored_count == ignored
        git(user_folder, "add", "-f", "a.tmp")


def test_at_the_watch_limit_checkpoints_scan(open_workspace, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(28, os.strerror(28))  # The limit is the whole machine's, so a test cannot really reach it.

    monkeypatch.setattr(change_watcher.INotify, "add_watch", refuse)
    workspace = open_workspace("copy_on_write", FILES)
    workspace.shell(EDIT)
    assert workspace.changed() == EDITED
    assert caplog.text.count("checkpoints scan") == 1


@pytest.mark.slow
def test_a_chmod_of_thirty_thousand_files_equals_a_full_scan(open_workspace, user_folder):
    for folder in range(30):
        (user_folder / str(folder)).mkdir(parents=True)
        for name in range(1000):
            os.mknod(f"{user_folder}/{folder}/{name}", 0o644)
    workspace = open_workspace("auto")
    workspace.shell("chmod -R go-r *")
    assert workspace.snapshot().metadata.extra.diff_path_count == 30_030
    assert workspace.snapshot(type="CHECKPOINT_TYPE_POST_EXECUTE").metadata.extra.diff_path_count == 0


@needs_root
def test_an_overlay_is_mounted_again_although_another_namespace_copied_it(open_workspace, services):
    workspace = open_workspace("overlay", {"a": "1"})
    workspace.shell("echo 2 > a")
    holder = ["unshare", "--mount", "sh", "-c", "echo; read _"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        services.restart("sandbox")
        assert workspace.shell("cat a") == "2"
