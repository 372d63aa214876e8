"""A source that a step replaces by an older file is built again. The builds are real make."""

import os
import subprocess

import pytest

from tests.support.sandboxes import make_folder

FILES = {
    "Makefile": "out/prog: src/a.c\n\tmkdir -p out && cat $< > $@\n",
    ".gitignore": "# Built:\nout/\n*.o\n",
    "src/.gitignore": "!kept.o\n",
    "src/a.c": "good\n",
    "src/kept.o": "kept\n",
    "src/made.o": "made\n",
    "next/a.c": "broken\n",
}
LONG_BEFORE = 1_000_000_000


@pytest.fixture
def open_built(open_workspace, user_folder):
    def opened(strategy, **definition):
        make_folder(user_folder, FILES, repository=strategy == "git_worktree")
        for name in FILES:
            os.utime(user_folder / name, (LONG_BEFORE, LONG_BEFORE))
        subprocess.run(["make", "-s"], cwd=user_folder, check=True)
        return open_workspace(strategy, **definition)

    return opened


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["git_worktree", "copy_on_write", "snapshot"])
def test_the_next_build_is_of_the_source_that_is_there(open_built, strategy):
    workspace = open_built(strategy)
    for commands in (
        ["mv -f next/a.c src/a.c"],
        ["cp -p next/a.c src/a.c"],
        ["mv src old && mv next src"],
        ["cp next/a.c src/a.c", "mv next/a.c src/a.c"],
        ["cp -p next/a.c src/a.c", "cp -p next/a.c src/a.c"],
        ["echo broken > src/a.c", "true", "touch -d @5 src/a.c"],
        ["rm src/a.c", "mv next/a.c src/a.c"],
        ["sed -i.bak s/good/other/ src/a.c && make -s", "mv src/a.c.bak src/a.c"],
        ["sed -i.bak s/good/other/ src/a.c && make -s && mv src/a.c.bak src/a.c"],
        ["echo broken > new.c; sleep .02; make -sB; mv new.c src/a.c"],
    ):
        for command in commands:
            workspace.shell(command)
        assert workspace.check(shell={"command": "make -s && cmp src/a.c out/prog"}).exit_code == 0, commands
        workspace.restore(workspace.base)


def test_that_also_holds_for_a_build_that_is_excluded(open_built):
    workspace = open_built("copy_on_write", exclude=["out"])
    workspace.shell("sed -i.bak s/good/other/ src/a.c && make -s && mv src/a.c.bak src/a.c")
    assert workspace.shell("make -s && cat out/prog") == "good"


@pytest.mark.parametrize("strategy", ["git_worktree", "snapshot"])
def test_new_files_outputs_and_chosen_times_stay_as_they_are(open_built, strategy):
    workspace = open_built(strategy)
    workspace.shell("cp -p next/a.c new.c; cp -p next/a.c src/made.o; cp -p next/a.c src/kept.o; chmod +x next/a.c")
    workspace.shell("touch -d @5 Makefile")
    times = {name: (workspace.files / name).stat().st_mtime for name in ("new.c", "src/made.o", "next/a.c", "Makefile")}
    assert times == {"new.c": LONG_BEFORE, "src/made.o": LONG_BEFORE, "next/a.c": LONG_BEFORE, "Makefile": 5}
    assert (workspace.files / "src/kept.o").stat().st_mtime > LONG_BEFORE


def test_replaced_files_keep_their_order(open_built):
    workspace = open_built("copy_on_write")
    workspace.shell("echo 1 | tee src/a.c next/a.c; touch -d @7 next/a.c; touch -d @8 src/a.c")
    assert workspace.shell("ls -t src/a.c next/a.c out/prog").split() == ["src/a.c", "next/a.c", "out/prog"]
