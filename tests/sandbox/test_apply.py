"""Apply merges with what people changed, and writes everything or nothing."""

import errno
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from takeback_sandbox.apply.swap import Swap
from takeback_sandbox.files import merge
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.writing import owner_for
from takeback_sandbox.host import linux, locking
from takeback_shared.errors import FailedPreconditionError, ResourceExhaustedError
from takeback_shared.ids import new_id
from tests.support.disks import ACCESS_ACL, acl, mounted_at, needs_root
from tests.support.sandboxes import WorkspaceHandle, add_resource, git, make_folder, walk

TEXT = "".join(f"line {number}\n" for number in range(1, 21))
FILES = {"text": TEXT, "other": "1\n", "binary": b"\0" + TEXT.encode(), "dir/x": "x\n"}


def user_does(user_folder, command):
    assert os.system(f"cd {user_folder} && {command}") == 0


def test_edits_to_different_lines_are_both_kept(open_workspace, strategy, user_folder):
    workspace = open_workspace(strategy, FILES)
    workspace.shell("sed -i 20s/line/plan/ text; chmod +x other; echo 2 >> dir/x; mkdir both; echo 1 > both/plan")
    reviewed = workspace.checkpoint()
    user_does(
        user_folder, "sed -i 1s/line/user/ text; echo 2 >> other; chmod 600 dir/x; mkdir -p both; echo 1 > both/user"
    )
    assert workspace.apply(reviewed).HasField("receipt")
    found = walk(user_folder)
    assert found[b"text"][2].decode() == TEXT.replace("line 1\n", "user 1\n").replace("line 20", "plan 20")
    assert found[b"other"] == ("file", 0o755, b"1\n2\n")
    assert found[b"dir/x"] == ("file", 0o600, b"x\n2\n")
    assert sorted(os.listdir(user_folder / "both")) == ["plan", "user"]


@pytest.mark.parametrize(
    ("plan", "user", "path"),
    [
        ("sed -i 5s/line/plan/ text", "sed -i 5s/line/user/ text", b"text"),
        ("sed -i 20s/line/plan/ binary", "sed -i 1s/line/user/ binary", b"binary"),
        ("rm text", "echo more >> text", b"text"),
        ("echo more >> text", "rm text", b"text"),
        ("echo plan > new", "echo user > new", b"new"),
        ("echo plan > new", "mkfifo new", b"new"),
        ("echo more >> text", "rm text; ln -s other text", b"text"),
        ("echo plan > dir/new", "rm -r dir; echo person > dir", b"dir/new"),
        ("echo plan > dir/new", "mv dir ../elsewhere; ln -s ../elsewhere dir", b"dir/new"),
        ("rm -r dir; echo file > dir", "echo user > dir/new", b"dir"),
    ],
)
def test_a_conflict_names_its_path_and_nothing_is_written(open_workspace, user_folder, tmp_path, plan, user, path):
    workspace = open_workspace("copy_on_write", FILES)
    workspace.shell(f"echo 2 > other; {plan}")
    user_does(user_folder, user)
    before = walk(tmp_path, skip=())
    work = walk(workspace.files)
    assert [conflict.path for conflict in workspace.apply().conflicts] == [path]
    assert walk(tmp_path, skip=()) == before
    assert walk(workspace.files) == work


def test_a_removed_folder_keeps_the_file_that_a_person_put_there(open_workspace, user_folder):
    workspace = open_workspace("copy_on_write", FILES)
    workspace.shell("rm -r dir")
    user_does(user_folder, "echo 1 > dir/theirs")
    assert workspace.apply().HasField("receipt")
    assert os.listdir(user_folder / "dir") == ["theirs"]


def test_a_conflict_in_one_resource_stops_all(services, tmp_path):
    one = make_folder(tmp_path / "one", FILES)
    two = make_folder(tmp_path / "two", FILES)
    workspace = WorkspaceHandle(services, add_resource(services, "one", one), add_resource(services, "two", two))
    workspace.shell(f"echo plan | tee other {two}/other", resource="local/one")
    user_does(two, "echo user > other")
    assert [(conflict.resource, conflict.path) for conflict in workspace.apply().conflicts] == [("two", b"other")]
    assert (one / "other").read_text() == "1\n"
    user_does(two, "echo 1 > other")
    assert len(workspace.apply().receipt.deliveries) == 2
    assert (one / "other").read_text() == (two / "other").read_text() == "plan\n"


@pytest.mark.parametrize("late", ["echo late >> text", "rm text", "echo late > new", "echo late > dir/late"])
def test_an_edit_between_the_merge_and_the_swap_is_kept(open_workspace, user_folder, monkeypatch, late):
    workspace = open_workspace("copy_on_write", FILES)
    workspace.shell("echo 2 > other; echo 2 > text; echo 2 > new; rm -r dir; mkdir a; echo 2 > a/a; chmod 500 a")
    stage = Swap.stage
    expected = []

    def stage_then_edit(swap, content):
        user_does(user_folder, late)
        expected.append(walk(user_folder))
        stage(swap, content)

    monkeypatch.setattr(Swap, "stage", stage_then_edit)
    assert workspace.apply().conflicts[0].reason == "changed while it was being applied"
    assert [walk(user_folder)] == expected


def test_applies_at_once_take_turns(open_workspace, user_folder):
    workspaces = [
        open_workspace("copy_on_write", FILES),
        open_workspace("copy_on_write"),
        open_workspace("copy_on_write"),
    ]
    for workspace, line in zip(workspaces, (1, 20, 20), strict=True):
        workspace.shell(f"sed -i {line}s/line/{workspace.plan_id}/ text")
    calls = [(workspace, workspace.checkpoint(), new_id()) for workspace in workspaces]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: call[0].apply(*call[1:]), [*calls, calls[0]]))
    assert results[0] == results[3]
    applied = [result.HasField("receipt") for result in results[:3]]
    assert applied in ([True, True, False], [True, False, True])
    assert [workspace.plan_id in (user_folder / "text").read_text() for workspace in workspaces] == applied


def test_apply_can_insist_that_the_resource_has_not_moved(open_workspace, user_folder):
    workspace = open_workspace("copy_on_write", FILES)
    expected = {"repo": workspace.opened.sandboxes[0].source_state}
    workspace.shell("echo 2 > other")
    user_does(user_folder, "touch new")
    assert workspace.apply(expected_states=expected).moved_resources == ["repo"]
    user_does(user_folder, "rm new")
    assert workspace.apply(expected_states=expected).HasField("receipt")


def test_no_setuid_bit_is_added(open_workspace, strategy, user_folder):
    workspace = open_workspace(strategy, FILES)
    workspace.shell("echo 1 > new; chmod 6755 new other")
    assert workspace.apply().HasField("receipt")
    bits_are_cleared = strategy != "snapshot" or os.geteuid() == 0
    assert {walk(user_folder)[name][1] for name in (b"new", b"other")} == {0o755 if bits_are_cleared else 0o6755}


def test_nothing_is_written_inside_an_existing_git_folder(open_workspace, user_folder):
    make_folder(user_folder / "nested", {"f": "1"}, repository=True)
    before = walk(user_folder / "nested/.git")
    workspace = open_workspace("copy_on_write", FILES)
    workspace.shell("echo 2 > nested/f; echo x > nested/.git/hooks/pre-commit; git init -q fresh")
    assert workspace.apply().receipt.deliveries[0].left_out_count == 1
    assert walk(user_folder / "nested/.git") == before
    assert git(user_folder / "nested", "status", "-s") == "M f"
    assert git(user_folder / "fresh", "status", "-s") == ""


def test_a_sqlite_file_with_a_live_log_is_refused(open_workspace, user_folder):
    with closing(sqlite3.connect(make_folder(user_folder, FILES) / "app.db")) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t (x)")
    workspace = open_workspace("copy_on_write")
    workspace.shell(
        "python3 -c \"import sqlite3; sqlite3.connect('app.db').executescript('INSERT INTO t VALUES (1)')\""
    )
    with closing(sqlite3.connect(user_folder / "app.db")) as database:
        database.execute("SELECT * FROM t")
        assert "live log" in workspace.apply().conflicts[0].reason
    assert workspace.apply().HasField("receipt")


def test_a_full_disk_fails_the_apply_and_loses_nothing(services, small_disk):
    user_folder = make_folder(small_disk / "real", FILES)
    before = walk(user_folder)
    workspace = WorkspaceHandle(services, add_resource(services, "repo", user_folder))
    workspace.shell("echo 2 > other; head -c 3M /dev/urandom > large")
    with pytest.raises(ResourceExhaustedError, match="Cannot write large: No space left"):
        workspace.apply()
    assert walk(user_folder) == before
    workspace.shell("rm large")
    assert workspace.apply().HasField("receipt")


def test_a_full_disk_fails_a_rollback_which_can_then_be_finished(services, small_disk):
    user_folder = make_folder(small_disk / "real", FILES | {"large": b"1" * (1 << 20)})
    before = walk(user_folder)
    workspace = WorkspaceHandle(services, add_resource(services, "repo", user_folder, "snapshot"))
    workspace.shell("echo 2 > other; rm large")
    (small_disk / "filler").write_bytes(bytes(1500_000))
    with pytest.raises(ResourceExhaustedError):
        workspace.restore(workspace.base)
    with pytest.raises(FailedPreconditionError, match="cut short"):
        workspace.shell("true")
    (small_disk / "filler").unlink()
    workspace.restore(workspace.base)
    assert walk(user_folder) == before


def test_a_folder_cannot_take_a_branch_nor_an_apply_while_another_plan_works_in_it(open_workspace):
    workspace = open_workspace("copy_on_write", FILES)
    workspace.shell("echo 2 > other")
    with pytest.raises(FailedPreconditionError, match="Leave out `branch`"):
        workspace.apply(branch="work")
    open_workspace("snapshot")
    with pytest.raises(FailedPreconditionError, match="working in place"):
        workspace.apply()


def test_a_merge_into_the_workspace_undoes_one_step_or_marks_conflicts(open_workspace, strategy):
    workspace = open_workspace(strategy, FILES)
    workspace.shell("sed -i 1s/line/first/ text; mkdir new; echo 1 > new/a")
    first = workspace.checkpoint()
    workspace.shell("sed -i 20s/line/second/ text; echo 2 > new/b")
    assert not workspace.merge(first, workspace.base).conflicts
    assert workspace.changed() == [b"new", b"new/b", b"text"]
    assert (workspace.files / "text").read_text() == TEXT.replace("line 20", "second 20")
    workspace.shell("sed -i 1s/line/third/ text")
    before = walk(workspace.files)
    for options in ({}, {"dry_run": True, "mark_conflicts": True}):
        assert workspace.merge(workspace.base, first, **options).conflict_count == 1
        assert walk(workspace.files) == before
    workspace.merge(workspace.base, first, mark_conflicts=True)
    assert workspace.shell("head -5 text; cat new/a") == "<<<<<<< plan\nthird 1\n=======\nfirst 1\n>>>>>>> incoming\n1"


def test_an_edited_file_keeps_its_acl(open_workspace, user_folder):
    shared = acl(owner=6, named=6, group=0, mask=6, others=0)
    os.setxattr(make_folder(user_folder, FILES) / "other", ACCESS_ACL, shared)
    workspace = open_workspace("copy_on_write")
    workspace.shell("echo 2 > other")
    assert workspace.apply().HasField("receipt")
    assert walk(user_folder)[b"other"] == ("file", 0o660, b"2\n")
    assert os.getxattr(user_folder / "other", ACCESS_ACL) == shared


@pytest.mark.skipif(os.geteuid() != 0, reason="Needs a second group.")
def test_a_plain_user_keeps_the_groups_that_they_are_in(user_folder, monkeypatch):
    make_folder(user_folder, {"theirs": "1", "ours": "1", "shared/x": "1", "plain/x": "1"})
    user_does(user_folder, "chgrp 4321 ours shared plain; chgrp 4322 theirs; chmod g+s shared")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(os, "getgroups", lambda: [4321])
    with Folder(user_folder) as folder:
        owners = [owner_for(folder, path) for path in (b"ours", b"shared/d/new", b"theirs", b"plain/new")]
    assert owners == [(-1, 4321), (-1, 4321), None, None]


def test_work_in_place_is_on_disk_before_a_rollback_or_an_apply_returns(open_workspace, user_folder, monkeypatch):
    workspace = open_workspace("snapshot", FILES)
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.readlink(f"/proc/self/fd/{descriptor}")))
    for finish in (lambda: workspace.restore(workspace.base), workspace.apply):
        workspace.shell("echo 2 > dir/x")
        synced.clear()
        finish()
        assert {str(user_folder / "dir"), str(user_folder / "dir/x")} <= synced


def test_a_symlink_is_no_sqlite_file(open_workspace, user_folder):
    (make_folder(user_folder, {"notes-wal": "1"}) / "notes").symlink_to("notes-wal")
    workspace = open_workspace("copy_on_write")
    workspace.shell("echo 2 > notes-wal")
    assert workspace.apply().HasField("receipt")


def test_a_write_that_fails_halfway_puts_back_files_and_modes(open_workspace, user_folder, monkeypatch):
    (make_folder(user_folder, FILES) / "dir").chmod(0o555)
    before = walk(user_folder)
    workspace = open_workspace("copy_on_write")
    rename = linux.rename_new
    workspace.shell("chmod 700 dir; echo 2 | tee dir/x text")

    def refuse_the_last(source, target):
        if source[1] == b"text":  # As for a file that is immutable.
            raise PermissionError(errno.EPERM, "")
        rename(source, target)

    monkeypatch.setattr(linux, "rename_new", refuse_the_last)
    with pytest.raises(FailedPreconditionError, match="Cannot write text: Operation not permitted"):
        workspace.apply()
    assert walk(user_folder) == before


def test_without_the_kernels_help_a_rename_still_replaces_nothing(user_folder, monkeypatch):
    make_folder(user_folder, {"a": "a", "b": "b"})
    unknown_flag = 1 << 20  # Refused with EINVAL, as network file systems refuse the real one.
    monkeypatch.setattr(linux, "_RENAME_NOREPLACE", unknown_flag)
    with Folder(user_folder) as folder:
        with pytest.raises(FileExistsError):
            linux.rename_new(folder.at(b"a"), folder.at(b"b"))
        linux.rename_new(folder.at(b"a"), folder.at(b"c"))
    assert {path.name: path.read_text() for path in user_folder.iterdir()} == {"b": "b", "c": "a"}


def test_a_folder_that_has_become_a_symlink_takes_no_apply(open_workspace, user_folder):
    workspace = open_workspace("copy_on_write", FILES)
    workspace.shell("echo 2 > other")
    user_folder.symlink_to(user_folder.rename(user_folder.with_name("elsewhere")))
    with pytest.raises(FailedPreconditionError, match="now leads through a symlink"):
        workspace.apply()
    assert (user_folder / "other").read_text() == "1\n"


def test_a_folder_that_another_program_keeps_locked_is_named(open_workspace, user_folder, monkeypatch):
    workspace = open_workspace("copy_on_write", FILES)
    workspace.shell("echo 2 > other")
    monkeypatch.setattr(locking, "_LOCK_WAIT_SECONDS", 0.1)
    with locking.locked(user_folder):
        for call in (workspace.apply, lambda: open_workspace("copy_on_write")):
            with pytest.raises(FailedPreconditionError, match=f"keeps '{user_folder}' locked"):
                call()
    assert workspace.apply().HasField("receipt")


def test_a_file_too_large_to_merge_by_line_is_a_conflict_unless_both_did_the_same(
    open_workspace, user_folder, monkeypatch
):
    monkeypatch.setattr(merge, "_MAX_TEXT_BYTES", len(TEXT) - 1)
    workspace = open_workspace("copy_on_write", FILES)
    workspace.shell("sed -i 20s/line/plan/ text")
    user_does(user_folder, "sed -i 1s/line/user/ text")
    assert [conflict.path for conflict in workspace.apply().conflicts] == [b"text"]
    user_does(user_folder, "sed -i '1s/user/line/; 20s/line/plan/' text; chmod 600 text")
    assert workspace.apply().receipt.deliveries[0].change_count == 0
    assert walk(user_folder)[b"text"][1] == 0o600


@needs_root
def test_a_change_on_another_mount_can_be_made_as_its_refusal_says(services, open_workspace, user_folder, tmp_path):
    make_folder(user_folder, FILES)
    with mounted_at(user_folder / "mounted", "--bind", make_folder(tmp_path / "elsewhere", {"file": "old"})):
        workspace = open_workspace("copy_on_write")
        workspace.shell("echo new > mounted/file")
        with pytest.raises(FailedPreconditionError, match="make it in another plan whose resource is that mount"):
            workspace.apply()
        another = WorkspaceHandle(services, add_resource(services, "mounted", user_folder / "mounted", "copy_on_write"))
        another.shell("echo new > file")
        assert another.apply().HasField("receipt")
    assert (tmp_path / "elsewhere/file").read_text() == "new\n"
