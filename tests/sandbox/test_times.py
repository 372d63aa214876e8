"""Files' modification times and holes, through opening, restores, merges and Apply."""

import os

import pytest
import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback_checkpoint.store.tables import checkpoints
from takeback_shared.contracts.file_times import LONG_AGO
from takeback_shared.db.database import Database
from tests.sandbox.support import on_every_file_strategy, with_own_services
from tests.support.sandboxes import WorkspaceHandle, make_folder

FILES = {".gitignore": "*.o\n", "a.c": "a", "a.o": "a", "dir/b.c": "b"}
MIB = 1 << 20


def times(top):
    paths = [path for path in top.rglob("*") if path.is_file() and ".git" not in path.parts]
    return {str(path.relative_to(top)): path.stat().st_mtime_ns for path in paths}


def in_order(top):
    found = times(top)
    assert len(set(found.values())) == len(found)
    return sorted(found, key=found.get)


def test_a_restore_brings_times_back_also_where_only_the_time_differs(open_workspace, strategy, user_folder):
    make_folder(user_folder, FILES, repository=strategy == "git_worktree")
    os.utime(user_folder / "a.c", ns=(0, -1_234_567_891))
    start = times(user_folder)
    workspace = open_workspace(strategy)
    workspace.shell("touch -r a.c /tmp/then; echo same time > a.c; touch -r /tmp/then a.c; touch a.o; rm -r dir")
    later = workspace.checkpoint()
    later_times = times(workspace.files)
    workspace.restore(workspace.base)
    assert times(workspace.files) == start
    workspace.restore(later)
    assert times(workspace.files) == later_times


def test_a_time_is_in_no_tree_id_or_diff(open_workspace):
    workspace = open_workspace("copy_on_write", FILES)
    before = workspace.snapshot()
    workspace.shell("touch a.c")
    after = workspace.snapshot()
    assert after.tree_id == before.tree_id
    assert after.metadata == before.metadata
    assert after.parts[0].times_id != before.parts[0].times_id
    assert workspace.changed() == []


@on_every_file_strategy
def test_a_second_workspace_has_the_times_that_the_resource_has_by_then(open_workspace, strategy, user_folder):
    first = open_workspace(strategy, FILES)
    first.close()
    os.utime(user_folder / "a.c", (1, 1))
    start = times(user_folder)
    second = WorkspaceHandle(first.services, *first.resources)
    assert times(second.files) == start
    second.shell("touch a.c")
    second.restore(second.base)
    assert times(second.files) == start


def test_two_names_of_one_file_each_get_their_own_time_back(open_workspace):
    workspace = open_workspace("copy_on_write", FILES)
    workspace.shell("touch -d 2001-01-01 a.c")
    start = workspace.checkpoint()
    start_times = times(workspace.files)
    workspace.shell("ln -f a.o a.c")
    workspace.restore(start)
    assert times(workspace.files) == start_times


def test_a_restore_outdates_only_the_excluded_files_written_since(open_workspace):
    workspace = open_workspace("copy_on_write", FILES, exclude=["out/", "*.tmp"])
    workspace.shell("mkdir -p out/__pycache__ out/stale; touch out/early out/stale/moved; ln a.c out/linked")
    start = workspace.checkpoint()
    expected = times(workspace.files)
    workspace.shell("touch out/late late.tmp out/__pycache__/a.pyc; mv out/stale out/current; chmod 644 a.c")
    workspace.restore(start)
    del expected["out/stale/moved"]
    assert times(workspace.files) == expected | dict.fromkeys(["out/late", "late.tmp", "out/current/moved"], LONG_AGO)


def test_a_merge_and_an_apply_give_new_times_in_the_recorded_order(open_workspace, user_folder):
    workspace = open_workspace("copy_on_write", {"kept": ""})
    workspace.shell("for name in z a m; do echo > $name; sleep .01; done")
    reviewed = workspace.checkpoint()
    recorded = times(workspace.files)
    workspace.restore(workspace.base)
    workspace.merge(workspace.base, reviewed)
    merged = workspace.checkpoint()
    workspace.restore(merged)
    workspace.apply(merged)
    for top in (workspace.files, user_folder):
        assert in_order(top) == ["kept", "z", "a", "m"]
        assert times(top)["kept"] == recorded["kept"]
        assert times(top)["z"] > recorded["m"]


@with_own_services
def test_no_ignored_file_looks_newer_than_a_source_after_a_restore_without_times(open_workspace, services):
    workspace = open_workspace("git_worktree", {**FILES, "b.o": "b"})
    with Database(services.database_url("checkpoint")).write() as connection:
        stored = Checkpoint.FromString(connection.scalar(sa.select(checkpoints.c.body)))
        stored.parts[0].ClearField("times_id")
        connection.execute(checkpoints.update().values(body=stored.SerializeToString()))
    workspace.shell("echo 2 > a.c; echo 2 > a.o; touch b.o")
    workspace.restore(workspace.base)
    restored = workspace.checkpoint()
    found = times(workspace.files)
    assert max(found["a.o"], found["b.o"]) < min(found["a.c"], found["dir/b.c"])
    workspace.shell("touch a.c b.o dir/b.c")
    workspace.restore(restored)
    assert times(workspace.files) == found


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["git_worktree", "copy_on_write"])
def test_holes_stay_holes(open_workspace, user_folder, strategy):
    make_folder(user_folder, {}, repository=strategy == "git_worktree")
    with (user_folder / "disk.img").open("wb") as file:
        file.seek(20 * MIB + 1)
        file.write(b"data")
        file.truncate(40 * MIB)
    content = (user_folder / "disk.img").read_bytes()

    def check(top):
        assert (top / "disk.img").read_bytes() == content
        assert (top / "disk.img").stat().st_blocks * 512 < MIB // 8

    workspace = open_workspace(strategy)
    check(workspace.files)
    workspace.shell("chmod +x disk.img")
    reviewed = workspace.checkpoint()
    workspace.restore(workspace.base)
    check(workspace.files)
    workspace.restore(reviewed)
    assert workspace.apply().HasField("receipt")
    check(user_folder)
