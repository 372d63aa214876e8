"""Changes that tools of this kind miss, on every file strategy."""

import os
import shutil

import pytest

from takeback_shared.errors import FailedPreconditionError, TakebackError
from tests.sandbox.support import on_every_file_strategy
from tests.support.bench import git, make_folder, walk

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
def test_each_hard_change_is_captured_rolled_back_redone_and_applied(open_bench, strategy, user_folder):
    bench = open_bench(strategy, FILES)
    first = bench.base
    start = walk(bench.files)
    for case, command in HARD_CHANGES.items():
        bench.base = first
        bench.shell(command)
        changed = walk(bench.files)
        reviewed = bench.checkpoint()
        assert start != changed == bench.stored(reviewed), case
        bench.restore(first)
        assert walk(bench.files) == start, case
        bench.restore(reviewed)
        assert walk(bench.files) == changed, case
        assert bench.apply(reviewed, include_ignored=True).HasField("receipt"), case
        assert walk(user_folder) == changed, case

        bench.base = reviewed
        bench.restore(first)
        shutil.rmtree(user_folder / "sub", ignore_errors=True)  # No Apply removes an existing .git.
        assert bench.apply(first, include_ignored=True).HasField("receipt"), case
        assert walk(user_folder) == start, case


def test_deleted_files_return_with_their_bytes_and_modes_whatever_git_is_told(open_bench, strategy, user_folder):
    files = {".gitignore": ".env\n", ".gitattributes": "* text=auto\n", "run": "a\r\nb\n", "key": "a\nb\n"}
    git(make_folder(user_folder, files, repository=True), "config", "core.autocrlf", "true")
    (user_folder / "run").chmod(0o755)
    (user_folder / "key").chmod(0o600)
    bench = open_bench(strategy)
    bench.shell("printf 'A=1\\r\\n\\377' > .env")
    before = walk(bench.files)
    checkpoint = bench.checkpoint()
    bench.shell("rm .env run key")
    bench.restore(checkpoint)
    assert walk(bench.files) == before
    bench.shell("chmod 700 run")
    assert bench.changed() == [b".env", b"run"]
    assert bench.apply().HasField("receipt")
    assert walk(user_folder)[b"run"] == ("file", 0o700, b"a\r\nb\n")


def test_a_write_is_seen_after_its_folder_was_renamed_or_linked_in_an_earlier_step(open_bench, strategy):
    bench = open_bench(strategy, FILES)
    for command in (
        "mv dir moved",
        "echo 1 >> moved/sub/y",
        "cp -al moved twin",
        "echo 2 >> twin/x",
        "echo 3 >> twin/x; rm twin/x",
    ):
        bench.shell(command)
        assert bench.stored(bench.checkpoint()) == walk(bench.files), command


def test_a_nested_repository_works_after_a_rollback(open_bench, strategy):
    bench = open_bench(strategy, FILES)
    bench.shell("git init -q sub && echo 1 > sub/f && git -C sub add f")
    staged = bench.checkpoint()
    bench.shell("rm -rf sub/.git; echo 2 > sub/f")
    bench.restore(staged)
    assert bench.shell("git -C sub status --porcelain") == "A  f"


@pytest.mark.slow
def test_rewrites_at_one_size_in_quick_succession_are_all_seen(open_bench, strategy):
    bench = open_bench(strategy, FILES)
    rounds = {}
    for number in range(100):
        (bench.files / "a.txt").write_bytes(b"%04d" % number)
        rounds[bench.checkpoint()] = b"%04d" % number
    assert {checkpoint: bench.stored(checkpoint)[b"a.txt"][2] for checkpoint in rounds} == rounds


@pytest.mark.slow
def test_more_events_than_the_kernel_can_queue_lose_nothing(open_bench, strategy):
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        rounds = int(limit.read()) // 400 + 1
    bench = open_bench(strategy, {f"many/{number}": "" for number in range(400)} | FILES)
    for _ in range(rounds):  # From outside a command, when nothing drains the queue.
        for number in range(400):
            os.chmod(f"{bench.files}/many/{number}", 0o600)
    (bench.files / "a.txt").write_text("after the overflow")
    assert bench.stored(bench.checkpoint()) == walk(bench.files)
    bench.shell("chmod -R go+w .; echo again > dir/x" if strategy != "snapshot" else "chmod -R go+w many")
    assert bench.stored(bench.checkpoint()) == walk(bench.files)


def test_a_symlink_to_the_outside_is_never_followed(open_bench, strategy, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "x").write_text("precious")
    bench = open_bench(strategy, FILES)
    bench.shell(f"rm -r dir && ln -s {outside} dir && ln -s {outside} link")
    linked = bench.checkpoint()
    bench.restore(bench.base)
    assert not (bench.files / "link").is_symlink()
    bench.restore(linked)
    bench.close()
    bench.services.restart()
    assert walk(outside) == {b"x": ("file", 0o644, b"precious")}


def test_changes_between_restarts_all_stay(open_bench, strategy, services):
    bench = open_bench(strategy, FILES)
    for command in ("echo 1 > one", "rm dir/x", "mv dir/sub dir/bus", "echo 4 >> a.txt", "rm one; echo 5 > five"):
        bench.shell(command)
        expected = walk(bench.files)
        bench.checkpoint()
        services.restart("sandbox")
        assert bench.stored(bench.checkpoint()) == walk(bench.files) == expected


def test_excluded_paths_are_neither_stored_nor_touched(open_bench, strategy):
    bench = open_bench(strategy, FILES, exclude=["cache/", "*.log"])
    bench.shell("mkdir -p cache new && echo 1 > cache/c && echo 2 > new/run.log && echo 3 > new/kept")
    assert bench.changed() == [b"new", b"new/kept"]
    bench.shell("ln a.txt cache/l && echo through >> cache/l && rm cache/l")
    assert bench.changed() == [b"a.txt", b"new", b"new/kept"]
    bench.restore(bench.base)
    assert bench.shell("cat cache/c new/* a.txt") == "1\n2\none"
    assert bench.changed() == [b"new"]


def test_a_fifo_is_listed_and_never_opened(open_bench, strategy):
    bench = open_bench(strategy, FILES)
    start = walk(bench.files)
    bench.shell("rm -r a.txt dir; mkfifo a.txt dir; mkdir new; mkfifo new/pipe")
    assert bench.snapshot().parts[0].skipped_paths == [b"a.txt", b"dir", b"new/pipe"]
    bench.restore(bench.base)
    assert walk(bench.files) == start
    assert bench.snapshot().parts[0].skipped_paths == []


def test_a_path_too_deep_to_read_fails_the_checkpoint_and_a_reset_recovers(open_bench):
    bench = open_bench("copy_on_write", FILES)
    bench.shell("python3 -c \"import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)\"")
    for _ in range(2):
        with pytest.raises(TakebackError, match="File name too long") as caught:
            bench.checkpoint()
        assert caught.value.reason == "PATH_UNREADABLE"
    bench.open(reset=True)
    bench.restore(bench.base)
    assert bench.changed() == []


def test_two_workspaces_on_one_folder_do_not_affect_each_other(open_bench, strategy, user_folder):
    first = open_bench(strategy, FILES)
    if strategy == "snapshot":
        with pytest.raises(TakebackError, match=f"Plan {first.plan_id} is working in place"):
            open_bench(strategy)
        first.close()
        first = open_bench("copy_on_write")
    second = open_bench(strategy)
    first.shell("echo first > a.txt")
    second.shell("echo second > a.txt; rm dir/x")
    second.restore(second.base)
    assert first.shell("cat a.txt dir/x") == "first\nx"


@on_every_file_strategy
def test_a_later_workspace_sees_the_users_edits_and_an_earlier_one_does_not(open_bench, strategy, user_folder):
    first = open_bench(strategy, FILES)
    start = walk(user_folder)
    if strategy == "snapshot":
        first.close()
    (user_folder / "a.txt").write_text("ONE\n")
    (user_folder / "dir/x").unlink()
    second = open_bench(strategy)
    assert second.stored(second.base) == walk(second.files) == walk(user_folder)
    second.shell("echo more >> dir/sub/y")
    assert strategy == "snapshot" or walk(first.files) == start


def test_a_step_cannot_leave_the_top_folder_with_another_mode(open_bench, strategy):
    bench = open_bench(strategy, {"a": "1"})
    before = bench.files.stat().st_mode
    bench.shell("chmod -R a-w .")
    bench.restore(bench.base)
    assert bench.files.stat().st_mode == before
    bench.shell("touch a new")


def test_a_file_returns_where_a_step_left_a_folder_with_excluded_paths(open_bench, strategy):
    bench = open_bench(strategy, {"tool": "1", "build": "2"}, exclude=["*.pyc", "build/"])
    before = walk(bench.files)
    bench.shell("rm tool build; mkdir -p tool/d build; touch tool/d/a.py tool/d/a.pyc build/out")
    if strategy == "snapshot":  # They may be a person's.
        with pytest.raises(FailedPreconditionError, match="Move that folder away"):
            bench.restore(bench.base)
        for name in ("tool", "build"):
            (bench.files / name).rename(bench.files.with_name(name))
    bench.restore(bench.base)
    assert walk(bench.files) == before
    assert bench.changed() == []
