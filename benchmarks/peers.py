"""The peers, timed as processes, which is how agent tools call them."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measuring import Results, edit, picks, run, say, settle, timed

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


def measure_git(tree: Path, rounds: int) -> Results:
    """Leaves the tree as a packed repository."""
    say("git")
    git(tree, "init", "-q")
    settle()
    results: Results = {"first": [timed(lambda: commit(tree))]}
    git(tree, "repack", "-adq", "--window=0")
    results["checkpoint"] = _after_edits(tree, rounds, lambda: commit(tree))
    results["rollback"] = _after_edits(
        tree, rounds, lambda: (git(tree, "reset", "-q", "--hard"), git(tree, "clean", "-qfd"))
    )
    second = tree.with_name("worktree")
    results["second"] = [timed(lambda: git(tree, "worktree", "add", "-q", "--detach", str(second)))]
    git(tree, "worktree", "remove", "--force", str(second))
    return results


def measure_fsmonitor(tree: Path, rounds: int) -> Results:
    """Empty unless this git has the built-in monitor, which on Linux only recent versions do."""
    if "fsmonitor--daemon" not in git(tree, "version", "--build-options"):
        return {}
    say("git with fsmonitor")
    for key in ("core.fsmonitor", "core.untrackedCache"):
        git(tree, "config", key, "true")
    git(tree, "fsmonitor--daemon", "start")
    try:
        return {"checkpoint": _after_edits(tree, rounds, lambda: commit(tree))}
    finally:
        git(tree, "fsmonitor--daemon", "stop")
        for key in ("core.fsmonitor", "core.untrackedCache"):
            git(tree, "config", "--unset", key)
        git(tree, "update-index", "--no-fsmonitor", "--no-untracked-cache")


def measure_jj(tree: Path, rounds: int) -> Results:
    """Empty unless jj and watchman are installed. The tree must have no `.git`."""
    if not (shutil.which("jj") and shutil.which("watchman")):
        return {}
    say("jj with watchman")
    with _watchman(tree.parent) as env:
        settings = ("--config=fsmonitor.backend=watchman", "--config=snapshot.max-new-file-size=0")
        jj = functools.partial(run, "jj", *settings, cwd=tree, env=env)
        settle()
        first = timed(lambda: (jj("git", "init", "--no-colocate"), jj("new")))
        # The cheapest command that takes a snapshot.
        results = {"first": [first], "checkpoint": _after_edits(tree, rounds, lambda: jj("util", "snapshot"))}
    shutil.rmtree(tree / ".jj")
    return results


def versions() -> dict[str, str]:
    tools = [tool for tool in ("git", "jj", "watchman") if shutil.which(tool)]
    return {tool: run(tool, "--version", env=ENV).split()[-1].partition("-")[0] for tool in tools}


def _after_edits(tree: Path, rounds: int, work: Callable[[], object]) -> list[float]:
    samples = []
    files = picks(tree)
    settle()
    for _ in range(rounds + 2):
        edit(tree, next(files))
        samples.append(timed(work))
    return samples[2:]  # The first two warm the caches.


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
