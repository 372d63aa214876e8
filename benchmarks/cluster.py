"""Decisions a second through a cluster on this machine, for 1, 10 and 50 concurrent plans: `make bench-cluster`."""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.measuring import say, timed
from takeback.invariant.v1.invariant_pb2 import Invariant, Protect
from takeback_client import Client, Plan
from tests.cluster.cluster import Cluster
from tests.cluster.servers import S3, Databases, GitServer

LEVELS = (1, 10, 50)
LEAST_SHARE = 0.8
FILES = {f"src/part{number // 50}/file{number}.txt": f"{number}\n" * 200 for number in range(1000)}
STEP = 'for n in 1 2 3; do date +%s%N >> "src/part0/file$n.txt"; done'
RULE = Invariant(name="keep-licence", text="The licence stays", protect=Protect(globs=["LICENSE"]))


def start(stack: ExitStack) -> Client:
    """Two replicas of each service with default settings, and a project `app` on a git URL."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="takeback-bench-")))
    databases = Databases()
    stack.callback(databases.destroy)
    s3 = S3(folder / "s3")
    stack.callback(s3.process.kill)
    git = GitServer(folder / "git")
    stack.callback(git.process.kill)
    cluster = Cluster(folder / "bench", databases, s3.start(), {"sandbox": {"allowed_hosts": [git.host]}})
    stack.callback(cluster.close)
    cluster.migrate()
    cluster.start()
    client: Client = stack.enter_context(cluster.client())
    client.resources.add("app", git.add("app", FILES | {"LICENSE": "MIT\n"}))
    client.projects.create("app", ["app"])
    return client


def decide(plan: Plan) -> None:
    decision = plan.shell(STEP).decision
    if decision.exit_code or decision.run.changed_path_count != 3 or len(decision.run.verdicts) != 1:
        raise SystemExit(f"A decision went wrong: {decision}")


def measure(plans: list[Plan], seconds: float) -> tuple[float, list[float]]:
    """Each plan sends its next step when the last is answered. Returns the rate, and each decision's time."""
    started = time.perf_counter()

    def drive(plan: Plan) -> list[float]:
        times = []
        while time.perf_counter() < started + seconds:
            times.append(timed(lambda: decide(plan)))
        return times

    with ThreadPoolExecutor(len(plans)) as pool:
        times = [each for found in pool.map(drive, plans) for each in found]
    return len(times) / (time.perf_counter() - started), times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=6, help="how long each level runs in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    rates: dict[int, list[float]] = {level: [] for level in LEVELS}
    times: dict[int, list[float]] = {level: [] for level in LEVELS}
    with ExitStack() as stack:
        client = start(stack)
        plans = [client.open_plan("app", automation_profile="auto", invariants=[RULE]) for _ in range(max(LEVELS))]
        measure(plans, 2)
        for _ in range(options.rounds):
            for level in LEVELS:
                rate, found = measure(plans[:level], options.seconds)
                rates[level].append(rate)
                times[level] += found
                say(f"{level} plans: {rate:.1f} decisions a second")
    # The levels take turns, so that a machine whose speed drifts treats them alike.
    means = {level: statistics.mean(found) for level, found in rates.items()}
    print("| Concurrent plans | Decisions a second | Median | p95 |\n|---|---|---|---|")
    for level, found in times.items():
        middle = statistics.median(found)
        p95 = statistics.quantiles(found, n=20)[-1]
        print(f"| {level} | {means[level]:.1f} | {middle * 1000:,.0f} ms | {p95 * 1000:,.0f} ms |")
    share = means[max(LEVELS)] / max(means.values())
    print(f"\nAt {max(LEVELS)} plans, throughput is {share:.0%} of the best, on {len(os.sched_getaffinity(0))} cores.")
    if share < LEAST_SHARE:
        raise SystemExit(f"That is below the target of {LEAST_SHARE:.0%}.")


if __name__ == "__main__":
    main()
