"""Takeback, from a connected Python client, through all services, with default settings.

`python -m benchmarks.product STRATEGY FOLDER ROUNDS DECISIONS` prints one strategy's results as JSON. FOLDER holds
the trees `large` and `small`. It is a program of its own so that it can be run as another user.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import Files, Results, disk_bytes, edit, peak_memory, picks, run, settle, timed
from takeback.invariant.v1.invariant_pb2 import Invariant, Protect
from takeback_client import Client
from takeback_client.plans import Plan

COMMAND = Path(sys.executable).with_name("takeback")
RULE = Invariant(name="keep-licence", text="The licence stays as it is", protect=Protect(globs=["COPYING"]))


@dataclass
class Services:
    client: Client
    home: Path
    pid: int

    def project(self, tree: Path, strategy: str) -> str:
        self.client.resources.add(tree.name, str(tree), strategy=strategy)
        self.client.projects.create(tree.name, [tree.name])
        return tree.name

    def open(self, project: str) -> Plan:
        plan = self.client.open_plan(project, invariants=[RULE])
        assert plan.state == "waiting", plan.latest.error
        return plan

    def store_bytes(self) -> int:
        return disk_bytes(self.home / "checkpoint", *self.home.glob("databases/checkpoint*"))


@contextmanager
def services(home: Path) -> Iterator[Services]:
    env = {**os.environ, "TAKEBACK_HOME": str(home)}
    try:
        with Client(home=home) as client:
            client.diagnose()
            yield Services(client, home, daemon_pid(home))
    finally:
        run(COMMAND, "daemon", "stop", env=env)
        run("chmod", "-R", "u+rwX", home)  # The kernel leaves a plain user's overlay with a folder of mode 0.
        run("rm", "-rf", "--one-file-system", home)


def daemon_pid(home: Path) -> int:
    env = {**os.environ, "TAKEBACK_HOME": str(home)}
    return int(json.loads(run(COMMAND, "daemon", "status", "--format", "json", env=env))["pid"])


def appending_to(files: Files) -> str:
    return f'for f in {" ".join(files)}; do echo "/* $$ */" >> "$f"; done'


def decide(plan: Plan, files: Files, before: str = "") -> None:
    result = plan.shell(before + appending_to(files))
    assert (result.exit_code, result.status) == (0, "succeeded"), result


def measure_tree(takeback: Services, tree: Path, strategy: str, rounds: int) -> Results:
    results: Results = defaultdict(list)
    project = takeback.project(tree, strategy)
    files = picks(tree)
    plans = []
    settle()
    results["first"].append(timed(lambda: plans.append(takeback.open(project))))
    plan = plans[0]
    start = plan.latest.head_checkpoint_id
    sandbox = (
        tree if strategy == "snapshot" else next(takeback.home.glob(f"sandbox/workspaces/*/sandboxes/{project}/files"))
    )
    stored = takeback.store_bytes()
    on_disk = disk_bytes(takeback.home)
    if strategy == "snapshot":  # One plan at a time.
        plan.cancel()
    settle()
    results["second"].append(timed(lambda: plans.append(takeback.open(project))))
    results["second_store"].append((takeback.store_bytes() / stored - 1) * 100)
    results["second_disk"].append((disk_bytes(takeback.home) / on_disk - 1) * 100)
    if strategy == "snapshot":
        plan = plans[1]
        start = plan.latest.head_checkpoint_id
    else:
        plans[1].cancel()
        _wait_for_trash(takeback.home)
    settle()
    decide(plan, next(files))
    for _ in range(rounds):
        edit(sandbox, next(files))  # From outside, since a step would take its own checkpoints.
        results["checkpoint"].append(timed(lambda: _expect_three(plan.checkpoint().metadata.extra.diff_path_count)))
    for _ in range(rounds):
        results["decision"].append(timed(lambda: decide(plan, next(files))))
    for number in range(rounds):
        results["folder"].append(timed(lambda: decide(plan, next(files), f"mkdir new{number}; ")))  # noqa: B023
    for _ in range(rounds):
        target = plan.latest.head_checkpoint_id
        decide(plan, next(files))
        results["rollback"].append(timed(lambda: _expect_three(len(plan.rollback(target).changed_paths))))  # noqa: B023
    plan.rollback(start)
    plan.cancel()
    _wait_for_trash(takeback.home)
    return results


def measure_history(takeback: Services, tree: Path, decisions: int) -> Results:
    plan = takeback.open(tree.name)
    files = picks(tree)
    times = [timed(lambda: decide(plan, next(files))) for _ in range(decisions + 10)]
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


def measure(strategy: str, folder: Path, rounds: int, decisions: int) -> Results:
    """The rows that do not depend on the strategy are measured if `decisions` is not zero."""
    results: Results = {"memory": []}
    with services(folder / "home") as takeback:
        with peak_memory(takeback.pid, results["memory"]):
            results |= measure_tree(takeback, folder / "large", strategy, rounds)
        results["small_decision"] = measure_tree(takeback, folder / "small", strategy, rounds)["decision"]
        if decisions:
            results |= measure_status(takeback, "small", rounds)
            results |= measure_history(takeback, folder / "small", decisions)
    return results | (measure_big_files(folder) if decisions else {})


def _expect_three(count: int) -> None:
    assert count == 3, count


def _wait_for_trash(home: Path) -> None:
    while any((home / "sandbox/trash").iterdir()):
        time.sleep(0.1)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))))
