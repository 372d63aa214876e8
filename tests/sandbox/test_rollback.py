"""Changes that tools of this kind miss, on every file strategy."""

import os
import shutil

import pytest

from takeback_shared.errors import FailedPreconditionError, TakebackError
from tests.sandbox.support import on_every_file_strategy
from tests.support.sandboxes import git, make_folder, walk

FILES = {".gitignore": ".env\n", "a.txt": "one\n", "dir/x": "x\n", "dir/sub/y": "y\n", "empty": ""}
HARD_CHANGES = {
    "overwrite and create": "echo two > a.txt; echo new > b.txt",
    "ignored file": "printf 'A=1\\0\\377' > .env",
    "binary file in a dot-folder": "mkdir .ci && printf '\\0\\1\\377' > .ci/logo",
    "nested repository": "git init -q sub && echo 1 > sub/f",
    "odd names": "echo 1 > 語; echo 2 > \"it's\"; echo 3 > ./-rf; echo 4 > '*'; echo 5 > \"$(printf 'a\\nb\\377')\"",
    "line ends": "printf 'a\\r\\nb\\nc\\r' > a.txt; echo '* text=auto' > .gitattributes",
    "modes": "chmod 755 a.txt; chmod 600 dir/x; chmod 750 dir/sub",
    "empty things": ": > nothing; mkdir -p hollow/inside; rm empty",
    "linked tree": "cp -al dir copy && echo more >> copy/x",
    "link that is gone again": "ln a.txt gone && echo more >> gone && rm gone",
    "link that is renamed over": "ln a.txt t && echo more >> t && echo z > u && mv u t",
    "link in a folder that is gone again": "mkdir t && ln a.txt t/l && echo more >> t/l && rm -r t",
    "renamed folder": "mv dir moved && echo more >> moved/sub/y",
    "swapped folders": "mv dir/sub t && mv dir t/dir && mv t dir && echo more >> dir/y",
    "folder becomes file": "rm -r dir && echo file > dir",
    "folder becomes symlink": "rm -r dir && ln -s /etc dir",
    "file becomes folder": "rm a.txt && mkdir a.txt && echo in > a.txt/in",
    "folder made again": "rm -r dir && mkdir dir && echo other > dir/z",
    "read-only folder": "mkdir ro && echo 1 > ro/f && chmod 444 ro/f && chmod 555 ro dir/sub",
    "same size and time": "cp -p a.txt /tmp/t && echo ONE > a.txt && touch -r /tmp/t a.txt",
    "mmap": "python3 -c \"import mmap; f = open('a.txt', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[:3] = b'map'\"",
}


@pytest.mark.slow
@on_every_file_strategy
def test_each_hard_change_is_captured_rolled_back_redone_and_applied(open_workspace, strategy, user_folder):
    workspace = open_workspace(strategy, FILES)
    first = workspace.base
    start = walk(workspace.files)
    for case, command in HARD_CHANGES.items():
        workspace.base = first
        workspace.shell(command)
        changed = walk(workspace.files)
        reviewed = workspace.checkpoint()
        assert start != changed == workspace.stored(reviewed), case
        workspace.restore(first)
        assert walk(workspace.files) == start, case
        workspace.restore(reviewed)
        assert walk(workspace.files) == changed, case
        assert workspace.apply(reviewed, include_ignored=True).HasField("receipt"), case
        assert walk(user_folder) == changed, case

        workspace.base = reviewed
        workspace.restore(first)
        shutil.rmtree(user_folder / "sub", ignore_errors=True)  # No Apply removes an existing .git.
        assert workspace.apply(first, include_ignored=True).HasField("receipt"), case
        assert walk(user_folder) == start, case


def test_deleted_files_return_with_their_bytes_and_modes_whatever_git_is_told(open_workspace, strategy, user_folder):
    files = {".gitignore": ".env\n", ".gitattributes": "* text=auto\n", "run": "a\r\nb\n", "key": "a\nb\n"}
    git(make_folder(user_folder, files, repository=True), "config", "core.autocrlf", "true")
    (user_folder / "run").chmod(0o755)
    (user_folder / "key").chmod(0o600)
    workspace = open_workspace(strategy)
    workspace.shell("printf 'A=1\\r\\n\\377' > .env")
    before = walk(workspace.files)
    checkpoint = workspace.checkpoint()
    workspace.shell("rm .env run key")
    workspace.restore(checkpoint)
    assert walk(workspace.files) == before
    workspace.shell("chmod 700 run")
    assert workspace.changed() == [b".env", b"run"]
    assert workspace.apply().HasField("receipt")
    assert walk(user_folder)[b"run"] == ("file", 0o700, b"a\r\nb\n")


def test_a_write_is_seen_after_its_folder_was_renamed_or_linked_in_an_earlier_step(open_workspace, strategy):
    workspace = open_workspace(strategy, FILES)
    for command in (
        "mv dir moved",
        "echo 1 >> moved/sub/y",
        "cp -al moved twin",
        "echo 2 >> twin/x",
        "echo 3 >> twin/x; rm twin/x",
    ):
        workspace.shell(command)
        assert workspace.stored(workspace.checkpoint()) == walk(workspace.files), command


def test_a_nested_repository_works_after_a_rollback(open_workspace, strategy):
    workspace = open_workspace(strategy, FILES)
    workspace.shell("git init -q sub && echo 1 > sub/f && git -C sub add f")
    staged = workspace.checkpoint()
    workspace.shell("rm -rf sub/.git; echo 2 > sub/f")
    workspace.restore(staged)
    assert workspace.shell("git -C sub status --porcelain") == "A  f"


@pytest.mark.slow
def test_rewrites_at_one_size_in_quick_succession_are_all_seen(open_workspace, strategy):
    workspace = open_workspace(strategy, FILES)
    rounds = {}
    for number in range(100):
        (workspace.files / "a.txt").write_bytes(b"%04d" % number)
        rounds[workspace.checkpoint()] = b"%04d" % number
    assert {checkpoint: workspace.stored(checkpoint)[b"a.txt"][2] for checkpoint in rounds} == rounds


@pytest.mark.slow
def test_more_events_than_the_kernel_can_queue_lose_nothing(open_workspace, strategy):
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        rounds = int(limit.read()) // 400 + 1
    workspace = open_workspace(strategy, {f"many/{number}": "" for number in range(400)} | FILES)
    for _ in range(rounds):  # From outside a command, when nothing drains the queue.
        for number in range(400):
            os.chmod(f"{workspace.files}/many/{number}", 0o600)
    (workspace.files / "a.txt").write_text("after the overflow")
    assert workspace.stored(workspace.checkpoint()) == walk(workspace.files)
    workspace.shell("chmod -R go+w .; echo again > dir/x" if strategy != "snapshot" else "chmod -R go+w many")
    assert workspace.stored(workspace.checkpoint()) == walk(workspace.files)


def test_a_symlink_to_the_outside_is_never_followed(open_workspace, strategy, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "x").write_text("precious")
    workspace = open_workspace(strategy, FILES)
    workspace.shell(f"rm -r dir && ln -s {outside} dir && ln -s {outside} link")
    linked = workspace.checkpoint()
    workspace.restore(workspace.base)
    assert not (workspace.files / "link").is_symlink()
    workspace.restore(linked)
    workspace.close()
    workspace.services.restart()
    assert walk(outside) == {b"x": ("file", 0o644, b"precious")}


@pytest.mark.slow
def test_changes_between_restarts_all_stay(open_workspace, strategy, services):
    workspace = open_workspace(strategy, FILES)
    for command in ("echo 1 > one", "rm dir/x", "mv dir/sub dir/bus", "echo 4 >> a.txt", "rm one; echo 5 > five"):
        workspace.shell(command)
        expected = walk(workspace.files)
        workspace.checkpoint()
        services.restart("sandbox")
        assert workspace.stored(workspace.checkpoint()) == walk(workspace.files) == expected


def test_excluded_paths_are_neither_stored_nor_touched(open_workspace, strategy):
    workspace = open_workspace(strategy, FILES, exclude=["cache/", "*.log"])
    workspace.shell("mkdir -p cache new && echo 1 > cache/c && echo 2 > new/run.log && echo 3 > new/kept")
    assert workspace.changed() == [b"new", b"new/kept"]
    workspace.shell("ln a.txt cache/l && echo through >> cache/l && rm cache/l")
    assert workspace.changed() == [b"a.txt", b"new", b"new/kept"]
    workspace.restore(workspace.base)
    assert workspace.shell("cat cache/c new/* a.txt") == "1\n2\none"
    assert workspace.changed() == [b"new"]


def test_a_fifo_is_listed_and_never_opened(open_workspace, strategy):
    workspace = open_workspace(strategy, FILES)
    start = walk(workspace.files)
    workspace.shell("rm -r a.txt dir; mkfifo a.txt dir; mkdir new; mkfifo new/pipe")
    assert workspace.snapshot().parts[0].skipped_paths == [b"a.txt", b"dir", b"new/pipe"]
    workspace.restore(workspace.base)
    assert walk(workspace.files) == start
    assert workspace.snapshot().parts[0].skipped_paths == []


def test_a_path_too_deep_to_read_fails_the_checkpoint_and_a_reset_recovers(open_workspace):
    workspace = open_workspace("copy_on_write", FILES)
    workspace.shell("python3 -c \"import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)\"")
    for _ in range(2):
        with pytest.raises(TakebackError, match="File name too long") as caught:
            workspace.checkpoint()
        assert caught.value.reason == "PATH_UNREADABLE"
    workspace.open(reset=True)
    workspace.restore(workspace.base)
    assert workspace.changed() == []


def test_two_workspaces_on_one_folder_do_not_affect_each_other(open_workspace, strategy, user_folder):
    first = open_workspace(strategy, FILES)
    if strategy == "snapshot":
        with pytest.raises(TakebackError, match=f"Plan {first.plan_id} is working in place"):
            open_workspace(strategy)
        first.close()
        first = open_workspace("copy_on_write")
    second = open_workspace(strategy)
    first.shell("echo first > a.txt")
    second.shell("echo second > a.txt; rm dir/x")
    second.restore(second.base)
    assert first.shell("cat a.txt dir/x") == "first\nx"


@on_every_file_strategy
def test_a_later_workspace_sees_the_users_edits_and_an_earlier_one_does_not(open_workspace, strategy, user_folder):
    first = open_workspace(strategy, FILES)
    start = walk(user_folder)
    if strategy == "snapshot":
        first.close()
    (user_folder / "a.txt").write_text("ONE\n")
    (user_folder / "dir/x").unlink()
    second = open_workspace(strategy)
    assert second.stored(second.base) == walk(second.files) == walk(user_folder)
    second.shell("echo more >> dir/sub/y")
    assert strategy == "snapshot" or walk(first.files) == start


def test_a_step_cannot_leave_the_top_folder_with_another_mode(open_workspace, strategy):
    workspace = open_workspace(strategy, {"a": "1"})
    before = workspace.files.stat().st_mode
    workspace.shell("chmod -R a-w .")
    workspace.restore(workspace.base)
    assert workspace.files.stat().st_mode == before
    workspace.shell("touch a new")


def test_a_file_returns_where_a_step_left_a_folder_with_excluded_paths(open_workspace, strategy):
    workspace = open_workspace(strategy, {"tool": "1", "build": "2"}, exclude=["*.pyc", "build/"])
    before = walk(workspace.files)
    workspace.shell("rm tool build; mkdir -p tool/d build; touch tool/d/a.py tool/d/a.pyc build/out")
    if strategy == "snapshot":  # They may be a person's.
        with pytest.raises(FailedPreconditionError, match="Move that folder away"):
            workspace.restore(workspace.base)
        for name in ("tool", "build"):
            (workspace.files / name).rename(workspace.files.with_name(name))
    workspace.restore(workspace.base)
    assert walk(workspace.files) == before
    assert workspace.changed() == []
