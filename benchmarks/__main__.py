"""Measures the peers and then each strategy, and writes the figures into docs/internals/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import pwd
import sys
import tempfile
from pathlib import Path

from benchmarks import peers, report, trees
from benchmarks.measuring import TOP, Results, machine, run, say

STRATEGIES = ("overlay", "copy_on_write", "snapshot", "git_worktree")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="samples for each short measure")
    parser.add_argument("--decisions", type=int, default=2000, help="length of the long plan")
    parser.add_argument("--cache", type=Path, default=TOP / "build", help="where the Linux source is kept")
    options = parser.parse_args()
    source = trees.pristine_source(options.cache)
    folder = Path(tempfile.mkdtemp(prefix="takeback-bench-"))
    try:
        large = trees.copy_large(source, folder / "large")
        small = trees.copy_small(source, folder / "small")
        figures = report.Figures(machine(folder), trees.count_files(large), peers.versions(), {}, {})
        figures.peers["jj"] = peers.measure_jj(large, options.rounds)
        figures.peers["git"] = peers.measure_git(large, options.rounds)
        figures.peers["fsmonitor"] = peers.measure_fsmonitor(large, options.rounds)
        peers.git(small, "init", "-q")
        peers.commit(small)
        users = ["root", "non-root"] if os.geteuid() == 0 else ["non-root"]
        for user in users:
            if user == "non-root" and os.geteuid() == 0:
                run("chown", "--recursive", "--no-dereference", str(pwd.getpwnam("nobody").pw_uid), folder)
            for strategy in STRATEGIES:
                say(f"{strategy}, {user}")
                figures.takeback[f"{strategy}, {user}"] = _measure(strategy, user, folder, options)
                (options.cache / "bench.json").write_text(json.dumps(vars(figures)))  # Every sample so far.
    finally:
        run("rm", "-rf", "--one-file-system", folder)
    print(report.publish(figures, TOP / "docs"))


def _measure(strategy: str, user: str, folder: Path, options: argparse.Namespace) -> Results:
    """Only `git_worktree` sees the trees as repositories. It is the default, so it has the further rows too."""
    moves = (
        []
        if strategy == "git_worktree"
        else [(folder / name / ".git", folder / f"{name}.git") for name in ("large", "small")]
    )
    for inside, aside in moves:
        inside.rename(aside)
    wrapper = [] if user == "root" else [TOP / "scripts/as-plain-user"]
    arguments = (strategy, folder, str(options.rounds), str(0 if moves else options.decisions))
    results: Results = json.loads(run(*wrapper, sys.executable, "-m", "benchmarks.product", *arguments, cwd=TOP))
    for inside, aside in moves:
        aside.rename(inside)
    return results


if __name__ == "__main__":
    main()
