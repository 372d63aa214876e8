"""The peers, timed as processes, which is how agent tools call them."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.measuring import Measures, edit, picks, run, say, settle, timed

ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "JJ_CONFIG": "/dev/null",
    **{
        f"{tool}_{key}": value
        for tool in ("GIT_AUTHOR", "GIT_COMMITTER")
        for key, value in (("NAME", "b"), ("EMAIL", "b@localhost"))
    },
    "JJ_USER": "b",
    "JJ_EMAIL": "b@localhost",
}


def git(tree: Path, *arguments: str) -> str:
    return run("git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments, cwd=tree, env=ENV)


def commit(tree: Path) -> None:
    git(tree, "add", "-A")
    git(tree, "commit", "-q", "-m", "Checkpoint")


def make_repository(tree: Path) -> float:
    """Returns the time of the first commit. The objects are packed afterwards, as a clone's are."""
    git(tree, "init", "-q")
    settle()
    seconds = timed(lambda: commit(tree))
    git(tree, "repack", "-adq", "--window=0")
    return seconds


def time_worktree(repository: Path) -> float:
    second = repository.with_name("worktree")
    settle()
    seconds = timed(lambda: git(repository, "worktree", "add", "-q", "--detach", str(second)))
    git(repository, "worktree", "remove", "--force", str(second))
    return seconds


@contextmanager
def git_beside(repository: Path) -> Iterator[Measures]:
    """On clones of their own. Only recent versions have the built-in monitor on Linux."""
    with ExitStack() as stack:
        plain = stack.enter_context(_clone(repository, "git"))
        measures = {
            "git_snapshot": _after_edits(plain, lambda: commit(plain)),
            "git_rollback": _after_edits(plain, lambda: _roll_back(plain)),
        }
        if "fsmonitor--daemon" in git(plain, "version", "--build-options"):
            monitored = stack.enter_context(_clone(repository, "monitored"))
            for key in ("core.fsmonitor", "core.untrackedCache"):
                git(monitored, "config", key, "true")
            git(monitored, "fsmonitor--daemon", "start")
            stack.callback(git, monitored, "fsmonitor--daemon", "stop")
            measures["git_monitored"] = _after_edits(monitored, lambda: commit(monitored))
        yield measures


@contextmanager
def jj_beside(source: Path) -> Iterator[Measures]:
    """On a copy of a tree that has no `.git`. Empty unless jj and watchman are installed."""
    if not (shutil.which("jj") and shutil.which("watchman")):
        yield {}
        return
    say("Setting up jj")
    folder = source.with_name("jj")
    folder.mkdir()
    tree = folder / "tree"
    try:
        run("cp", "--archive", source, tree)
        with _watchman(folder) as env:
            settings = ("--config=fsmonitor.backend=watchman", "--config=snapshot.max-new-file-size=0")
            jj = functools.partial(run, "jj", *settings, cwd=tree, env=env)
            jj("git", "init", "--no-colocate")
            jj("new")
            # The cheapest command that takes a snapshot.
            yield {"jj": _after_edits(tree, lambda: jj("util", "snapshot"))}
    finally:
        run("rm", "-rf", folder)


def versions() -> dict[str, str]:
    tools = [tool for tool in ("git", "jj", "watchman") if shutil.which(tool)]
    return {tool: run(tool, "--version", env=ENV).split()[-1].partition("-")[0] for tool in tools}


def _roll_back(tree: Path) -> None:
    git(tree, "reset", "-q", "--hard")
    git(tree, "clean", "-qfd")


def _after_edits(tree: Path, work: Callable[[], object]) -> Callable[[], float]:
    files = picks(tree)

    def measure() -> float:
        edit(tree, next(files))
        return timed(work)

    return measure


@contextmanager
def _clone(repository: Path, name: str) -> Iterator[Path]:
    clone = repository.with_name(name)
    git(repository, "clone", "-q", ".", str(clone))
    try:
        yield clone
    finally:
        run("rm", "-rf", clone)


@contextmanager
def _watchman(folder: Path) -> Iterator[dict[str, str]]:
    """A server of its own, so that no other is used or stopped."""
    socket = folder / "watchman.sock"
    paths = [f"--{name}file={folder}/watchman.{name}" for name in ("log", "pid", "state")]
    server = subprocess.Popen(["watchman", "--foreground", f"--sockname={socket}", *paths])
    try:
        while server.poll() is None and not socket.exists():
            time.sleep(0.05)
        yield {**ENV, "WATCHMAN_SOCK": str(socket)}
    finally:
        server.terminate()
        server.wait()
