"""The rows of `make bench` that have no peer: a long plan, large files, and the command line's start."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.measuring import Results, peak_memory, picks, run, say, timed
from benchmarks.product import COMMAND, Services, decide, services

_DECISIONS = 2000


def measure(folder: Path, rounds: int) -> Results:
    say("A long plan, and large files")
    with services(folder / "home") as takeback:
        project = takeback.project(folder / "small", "auto")
        results = measure_status(takeback, project, rounds) | measure_history(takeback, folder / "small")
    return results | measure_big_files(folder)


def measure_history(takeback: Services, tree: Path) -> Results:
    plan = takeback.open(tree.name)
    files = picks(tree)
    times = [timed(lambda: decide(plan, next(files))) for _ in range(_DECISIONS + 10)]
    plan.cancel()
    return {"early": times[10:30], "late": times[-20:]}


def measure_big_files(folder: Path) -> Results:
    results: Results = defaultdict(list)
    for gigabytes in (1, 2):
        (tree := folder / "big").mkdir()
        with (tree / "data").open("wb") as file:
            for _ in range(gigabytes << 10):
                file.write(os.urandom(1 << 20))
        with services(folder / "home") as takeback, peak_memory(takeback.pid, results[f"memory_{gigabytes}gb"]):
            plan = takeback.open(takeback.project(tree, "auto"))
            stored = takeback.store_bytes()
            if gigabytes == 1:
                step = plan.shell("printf x | dd of=data bs=1 seek=500000000 conv=notrunc")
                assert step.exit_code == 0 and [change.path for change in plan.diff().changes()] == [b"data"]  # noqa: PT018
                results["one_byte"].append((takeback.store_bytes() / stored - 1) * 100)
        run("rm", "-r", tree)
    return results


def measure_status(takeback: Services, project: str, rounds: int) -> Results:
    plan = takeback.open(project)
    env = {**os.environ, "TAKEBACK_HOME": str(takeback.home)}
    results: Results = defaultdict(list)
    for _ in range(rounds):
        results["status"].append(timed(lambda: run(COMMAND, "plan", "status", plan.plan_id, env=env)))
        results["import_grpc"].append(timed(lambda: run(sys.executable, "-c", "import grpc")))
    plan.cancel()
    return results
