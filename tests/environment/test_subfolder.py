"""In the host environment, a subfolder of a repository is still in that repository."""

import subprocess
from contextlib import closing

import pytest

from takeback_sandbox.git.outer_ignores import patterns_below
from tests.support.homes import Home, output_of
from tests.support.plans import PlanApi
from tests.support.sandboxes import git, make_folder, walk

MONO = {
    ".gitignore": "__pycache__/\n/libs/pkg/out\n/top-only\n*.log\n",
    "libs/.gitignore": "!kept.log\n",
    "libs/pkg/code.py": "1\n",
    "libs/other/a": "other\n",
    "README": "top\n",
}


@pytest.fixture
def mono(home):
    return make_folder(home.path / "mono", MONO, repository=True)


@pytest.mark.parametrize("strategy", ["auto", "copy_on_write", "git_worktree"])
def test_git_and_its_ignore_rules_work_and_nothing_outside_can_change(home, mono, strategy):
    git(mono, "remote", "add", "origin", "https://me:hunter2@example.invalid/mono")
    before = walk(mono, skip=())
    plan = home.plan(mono / "libs/pkg", strategy=strategy)
    assert output_of(plan, "git rev-parse --show-toplevel; git status -s; cat ../other/a") == f"{mono}\nother"
    output_of(plan, "mkdir __pycache__; touch __pycache__/a.pyc out top-only a.log kept.log; echo 2 > code.py")
    listed = output_of(plan, "cd ../.. && git status --porcelain && ! grep -Rs hunter2 .git/config")
    assert listed.split() == ["M", "libs/pkg/code.py", "??", "libs/pkg/kept.log", "??", "libs/pkg/top-only"]
    output_of(plan, "! touch ../../new && ! touch ../../README && ! touch ../new && ! rm ../other/a")

    committed = plan.step("git add -A && git commit -qm Own")
    assert output_of(plan, "git log --format=%s").split() == ["Own", "Start"]
    plan.rollback(committed.run.before_checkpoint_id)
    assert output_of(plan, "git log --format=%s") == "Start"

    plan.apply()
    changed = {path for path, held in walk(mono, skip=()).items() if before.get(path) != held}
    assert changed == {b"libs/pkg/code.py", b"libs/pkg/kept.log", b"libs/pkg/top-only"}


def test_a_repository_that_only_its_owner_may_read_can_be_read(home, mono):
    subprocess.run(["chmod", "-R", "go=", mono], check=True)
    plan = home.plan(mono / "libs/pkg")
    assert output_of(plan, "git status -s; cat ../other/a ../../README; ! touch ../new 2>&-").split() == [
        "other",
        "top",
    ]


def test_work_in_place_reads_the_real_repository(home, mono):
    plan = home.plan(mono / "libs/pkg", strategy="snapshot")
    assert output_of(plan, "echo 2 > code.py; git status --porcelain") == "M libs/pkg/code.py"


def test_filters_and_submodules_work(home, mono):
    git(mono, "config", "filter.upper.clean", "/missing/clean")
    make_folder(mono, {".gitattributes": "*.bin filter=upper\n", "libs/pkg/a.bin": "working\n"})
    git(mono, "-c", "filter.upper.clean=tr a-z A-Z", "add", "-A")
    inner = make_folder(home.path / "inner", {"b": ""}, repository=True)
    git(mono, "-c", "protocol.file.allow=always", "submodule", "add", str(inner), "libs/pkg/inner")
    git(mono, "-c", "filter.upper.clean=tr a-z A-Z", "commit", "-qm", "More")
    plan = home.plan(mono / "libs/pkg")
    assert output_of(plan, "touch a.bin; git status -s && rm a.bin && git checkout -q a.bin && cat a.bin") == "working"


def test_a_repository_of_dotfiles_or_one_that_ignores_the_folder_does_not_count(home, mono):
    make_folder(home.path, {}, repository=True)
    for folder in (home.path / "project", mono / "libs/pkg/out"):
        assert not home.register(make_folder(folder, {})).environment.repository
    assert not home.register(mono / "libs/pkg", kind="minimal").environment.repository


def test_a_server_finds_no_repository_above_its_allowed_roots(stack, tmp_path):
    mono = make_folder(tmp_path / "mono", MONO, repository=True)
    stack.settings["sandbox"] = {"allowed_roots": [mono / "libs"]}
    with closing(Home(PlanApi(stack.start("sandbox"), tmp_path), tmp_path / "me")) as home:
        assert not home.register(mono / "libs/pkg").environment.repository


def test_patterns_from_above_ignore_what_git_ignores(tmp_path):
    patterns = (
        *("/a/b/one", "a/*/two/", "**/b/three", "a/**/four", "/five", "x/b/six", "/[a-c]/?/seven  ", "# eight"),
        *("a/b/d/**", "!a/b/d/keep", "[[:alpha:]]/\\b/nine", "[^a]/b/ten", "*.o", "!/a/b/own.o", "b/eleven"),
    )
    names = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "x.o", "own.o"]
    files = [f"{folder}{name}" for folder in ("", "b/", "c/", "d/") for name in [*names, "keep"]] + ["e/two/f"]
    text = "\n".join(patterns).encode()
    whole = make_folder(tmp_path / "whole", {".gitignore": text, **{f"a/b/{file}": "" for file in files}}, True)
    alone = make_folder(tmp_path / "alone", dict.fromkeys(files, ""))
    subprocess.run(["git", "init", "-q", alone], check=True)
    (alone / ".git/info/exclude").write_bytes(patterns_below(text, [b"a", b"b"]))
    kept = git(whole / "a/b", "ls-files").split()
    assert git(alone, "ls-files", "--others", "--exclude-standard").split() == kept
    assert 10 < len(kept) < len(files) - 10
