"""Measures the sandboxes that are copies on XFS and Btrfs, beside `git worktree add`. It needs root, to mount.

`python -m benchmarks.file_systems --on FOLDER --strategy NAME` prints one user's results as JSON.
"""

from __future__ import annotations

import argparse
import json
import os
import pwd
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import peers, report, trees
from benchmarks.measuring import TOP, machine, run, say, settle, timed
from benchmarks.product import services
from takeback.invariant.v1.invariant_pb2 import Invariant

_FILE_SYSTEMS = {"XFS": "mkfs.xfs", "Btrfs": "mkfs.btrfs"}
_IMAGE_BYTES = 16 << 30
_TIMES_FASTER = 15
_PERCENT_MORE_DISK = 1
_RULE = Invariant(name="passes", text="The command passes", command="true")


class Cost(NamedTuple):
    seconds: float
    bytes: int
    """What the file system has less free afterwards. `du` would count a reflink as a copy."""


class Costs(NamedTuple):
    first_plan: Cost
    second_plan: Cost
    fork: Cost
    step_under_rule: Cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=TOP / "build", help="where the Linux source is kept")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide the size by N")
    parser.add_argument("--on", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--strategy", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.on:
        print(json.dumps(_measure_takeback(options.on, options.strategy)))
        return
    if os.geteuid() != 0:
        raise SystemExit("Only root can mount the file systems. Run this as root.")
    source = trees.pristine_source(options.cache)
    rows = [
        [
            "File system",
            "Sandbox",
            "First plan",
            f"Second plan ({_TIMES_FASTER}x git)",
            f"Its disk (under {_PERCENT_MORE_DISK}%)",
            f"Fork ({_TIMES_FASTER}x git)",
            "Its disk",
            "A step under the rule `true`",
        ]
    ]
    with tempfile.TemporaryDirectory(prefix="takeback-bench-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        tree = trees.copy_some_folders(source, folder / "tree", one_in=5 * options.shrink)
        heading = f"{machine(folder)}. The tree has {trees.count_files(tree):,} files. Each was measured once."
        peers.git(tree, "init", "-q")
        peers.commit(tree)
        peers.git(tree, "repack", "-adq", "--window=0")
        for title, maker in _FILE_SYSTEMS.items():
            say(title)
            with _mounted(maker, folder) as disk:
                rows += [[title, *row] for row in _measure(tree, disk)]
    text = f"{heading}\n\n{report.markdown(rows)}"
    print(text)
    if options.shrink == 1:
        report.write_section(TOP / "docs", "file system figures", text)


@contextmanager
def _mounted(maker: str, folder: Path) -> Iterator[Path]:
    image = folder / "image"
    with image.open("wb") as file:
        file.truncate(_IMAGE_BYTES)
    run(maker, "-q", image)
    disk = folder / "disk"
    disk.mkdir(exist_ok=True)
    run("mount", "-o", "loop", image, disk)
    try:
        yield disk
    finally:
        run("umount", "--lazy", disk)
        image.unlink()


def _measure(tree: Path, disk: Path) -> list[list[str]]:
    run("cp", "--archive", tree, disk / "tree")
    git = _cost(disk, lambda: peers.git(disk / "tree", "worktree", "add", "-q", "--detach", str(disk / "worktree")))
    peers.git(disk / "tree", "worktree", "remove", "--force", str(disk / "worktree"))
    program = (sys.executable, "-m", "benchmarks.file_systems", "--on", disk, "--strategy")
    as_root = run(*program, "copy_on_write", cwd=TOP)
    run("chown", "--recursive", "--no-dereference", str(pwd.getpwnam("nobody").pw_uid), disk)
    as_user = run(TOP / "scripts/as-plain-user", *program, "auto", cwd=TOP, env=_without_overlays(disk))
    return [
        ["`git worktree add`", "", _time(git), _size(git), "", "", ""],
        ["`copy_on_write`, as root", *_cells(as_root, git)],
        ["the default, as a plain user without overlays", *_cells(as_user, git)],
    ]


def _without_overlays(disk: Path) -> dict[str, str]:
    """A plain user's overlays need `nsenter`, which on this PATH fails."""
    (disk / "bin").mkdir()
    (disk / "bin/nsenter").symlink_to(str(shutil.which("false")))
    return {**os.environ, "PATH": f"{disk / 'bin'}:{os.environ['PATH']}"}


def _measure_takeback(disk: Path, strategy: str) -> Costs:
    with services(disk / "home") as takeback:
        project = takeback.project(disk / "tree", strategy)
        plans = []
        first = _cost(disk, lambda: plans.append(takeback.open(project)))
        assert not any(takeback.home.glob("sandbox/workspaces/*/sandboxes/*/upper")), "it is on an overlay"
        second = _cost(disk, lambda: plans.append(takeback.client.open_plan(project, invariants=[_RULE])))
        plan = plans[-1]
        assert plan.shell("echo first > note").ok
        fork = _cost(disk, lambda: plan.fork(plan.latest.head_checkpoint_id))
        steps = []
        step = _cost(disk, lambda: steps.append(plan.shell("echo second > note")))
        assert steps[0].ok
    return Costs(first, second, fork, step)


def _cost(disk: Path, work: Callable[[], object]) -> Cost:
    before = _free_bytes(disk)
    seconds = timed(work)
    return Cost(seconds, before - _free_bytes(disk))


def _free_bytes(disk: Path) -> int:
    while any(disk.glob("home/sandbox/trash/*")):
        time.sleep(0.1)
    settle()
    status = os.statvfs(disk)
    return status.f_bfree * status.f_frsize


def _cells(printed: str, git: Cost) -> list[str]:
    costs = Costs._make(map(Cost._make, json.loads(printed)))

    def against_git(cost: Cost) -> str:
        ratio = git.seconds / cost.seconds
        return report.judged(f"{_time(cost)}, {ratio:.1f}x", ratio >= _TIMES_FASTER)

    def against_tree(cost: Cost) -> str:
        percent = 100 * cost.bytes / git.bytes
        return report.judged(f"{_size(cost)}, {percent:.1f}%", percent < _PERCENT_MORE_DISK)

    return [
        _time(costs.first_plan),
        against_git(costs.second_plan),
        against_tree(costs.second_plan),
        against_git(costs.fork),
        against_tree(costs.fork),
        _time(costs.step_under_rule),
    ]


def _time(cost: Cost) -> str:
    return report.duration([cost.seconds])


def _size(cost: Cost) -> str:
    return f"{cost.bytes / 1e6:.0f} MB"


if __name__ == "__main__":
    main()
