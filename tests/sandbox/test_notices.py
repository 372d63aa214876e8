"""A step is told what it did that no checkpoint or Apply keeps."""

import os

import pytest

from takeback_sandbox.files import excluded_watch
from tests.sandbox.support import record_calls, told
from tests.support.sandboxes import make_folder

FILES = {"a": "a\n", "b": "b\n", "src/c": "c\n"}


def test_each_change_to_an_excluded_path_is_told_once(open_workspace, strategy):
    workspace = open_workspace(strategy, FILES, exclude=["build", "*.log"])
    for command, expected in (
        ("mkdir build; mv a build/", {"excluded_written": [b"build"]}),
        ("cat build/a; echo 2 > b", {}),
        ("mkdir -p build/x/y; echo 1 > src/run.log", {"excluded_written": [b"build", b"src/run.log"]}),
        ("echo 1 > build/x/y/deep", {"excluded_written": [b"build"]}),
        ("echo 2 >> src/run.log", {"excluded_written": [b"src/run.log"]}),
        ("mv src lib", {"excluded_written": [b"lib/run.log"], "excluded_removed": [b"src/run.log"]}),
        ("rm build/x/y/deep", {"excluded_written": [b"build"]}),
        ("mv build out", {"excluded_removed": [b"build"]}),
        ("mkdir build", {"excluded_written": [b"build"]}),
        ("echo 1 > out/x/y/kept", {}),
    ):
        assert told(workspace.attempt(command)) == expected, command
    assert told(workspace.step(write_file={"path": b"build/new/f"})) == {"excluded_written": [b"build"]}
    assert told(workspace.step(delete_file={"path": b"lib/run.log"})) == {"excluded_removed": [b"lib/run.log"]}
    workspace.restore(workspace.base)
    assert told(workspace.attempt("true")) == {}


@pytest.mark.parametrize("can_watch", [True, False])
def test_a_large_excluded_folder_is_walked_once_unless_it_cannot_be_watched(
    open_workspace, user_folder, monkeypatch, can_watch
):
    if not can_watch:
        monkeypatch.setattr(excluded_watch, "_MOST_WATCHED_FOLDERS", 3)
    workspace = open_workspace("snapshot", FILES | {f"deps/{n}/lib/f": "1" for n in range(20)}, exclude=["deps"])
    workspace.shell("true")
    (user_folder / "deps/1/lib/f").write_text("a person's edit")
    listed = record_calls(monkeypatch, os, "scandir")
    assert told(workspace.attempt("cat deps/*/lib/f > a")) == {}
    assert told(workspace.attempt("echo 2 > deps/7/lib/f")) == {"excluded_written": [b"deps"]}
    assert any(isinstance(path, bytes) and b"/deps" in path for (path,) in listed) != can_watch


def test_showing_an_excluded_folder_read_only_is_no_write(open_workspace, user_folder):
    make_folder(user_folder, FILES | {"deps/f": "1", "build/cache/g": "2"})
    workspace = open_workspace(
        "copy_on_write", exclude=["deps", "build"], read_only=[f"{user_folder}/deps", f"{user_folder}/build/cache"]
    )
    assert [told(workspace.attempt("cat deps/f build/cache/g")) for _ in range(3)] == [{}, {}, {}]


def test_hard_links_sockets_and_fifos_are_told(open_workspace, strategy):
    workspace = open_workspace(strategy, FILES)
    assert told(workspace.attempt("ln a src/twin; ln b gone; rm gone")) == {"hard_link_made": [b"a", b"src/twin"]}
    bind = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).bind('src/socket')\""
    assert told(workspace.attempt(f"mkfifo pipe; {bind}")) == {"special_file": [b"pipe", b"src/socket"]}
    assert told(workspace.attempt("echo 2 > b; cp b d")) == {}


@pytest.mark.parametrize("strategy", ["git_worktree", "copy_on_write"])
def test_a_write_to_a_file_with_another_real_name_is_told(open_workspace, user_folder, tmp_path, strategy):
    make_folder(user_folder, FILES, repository=True)
    os.link(user_folder / "a", tmp_path / "outside")
    os.link(user_folder / "b", user_folder / "twin")
    workspace = open_workspace(strategy)
    assert told(workspace.attempt("touch a; echo 2 > src/c")) == {}
    assert told(workspace.attempt("echo 2 >> a")) == {"other_name": [b"a"]}
    assert told(workspace.step(write_file={"path": b"b", "content": b"2"})) == {"other_name": [b"b"]}
    assert workspace.apply().HasField("receipt")
    assert [path.read_text() for path in (tmp_path / "outside", user_folder / "twin")] == ["a\n", "b\n"]


@pytest.mark.parametrize("strategy", ["git_worktree", "copy_on_write"])
def test_an_attribute_that_a_step_sets_in_a_copy_is_told_once(open_workspace, strategy):
    workspace = open_workspace(strategy, FILES)
    command = "python3 -c \"import os; [os.setxattr(path, 'user.mark', b'1') for path in ('a', 'src')]\""
    assert told(workspace.attempt(command)) == {"attributes_changed": [b"a", b"src"]}
    assert told(workspace.attempt("echo 2 >> a")) == {}


def test_a_notice_lists_a_few_paths_and_counts_them_all(open_workspace):
    workspace = open_workspace("copy_on_write", FILES, exclude=["*.o"])
    [notice] = workspace.attempt("for n in $(seq 1000 1499); do touch $n.o; done").notices
    assert len(notice.paths) == 20
    assert notice.path_count == 500
    assert notice.message.endswith(": repo/1000.o, repo/1001.o, repo/1002.o and 497 more.")
