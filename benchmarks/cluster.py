"""Decisions a second through a cluster on this machine, beside release 0.1.0: `make bench-cluster`."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import report
from benchmarks.measuring import TOP, machine, run, say, timed
from takeback.invariant.v1.invariant_pb2 import Invariant, Protect
from takeback_client import Client, Plan
from tests.cluster.cluster import Cluster
from tests.cluster.servers import S3, Databases, GitServer
from tests.compatibility.released import Release

LEVELS = (1, 10, 50)
LEAST_SHARE = 0.8
TARGET = 2
FILES = {f"src/part{number // 50}/file{number}.txt": f"{number}\n" * 200 for number in range(1000)}
STEP = 'for n in 1 2 3; do date +%s%N >> "src/part0/file$n.txt"; done'
RULE = Invariant(name="keep-licence", text="The licence stays", protect=Protect(globs=["LICENSE"]))


@dataclass
class Samples:
    """Of one version at one level."""

    rates: list[float] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return statistics.mean(self.rates)


def start_cluster(
    stack: ExitStack, folder: Path, release: Release | None = None, plan_settings: Mapping[str, str] | None = None
) -> tuple[Cluster, GitServer]:
    """Two replicas of each service, and a git server that they may reach."""
    databases = Databases()
    stack.callback(databases.destroy)
    s3 = S3(folder / "s3")
    stack.callback(s3.process.kill)
    git = GitServer(folder / "git")
    stack.callback(git.process.kill)
    settings = {"sandbox": {"allowed_hosts": [git.host]}, "plan": plan_settings or {}}
    cluster = Cluster(folder / "bench", databases, s3.start(), settings, release)
    stack.callback(cluster.close)
    cluster.migrate()
    cluster.start()
    return cluster, git


def open_plans(stack: ExitStack, folder: Path, release: Release | None) -> list[Plan]:
    """On a git URL, in a cluster of their own, with default settings."""
    cluster, git = start_cluster(stack, folder, release)
    client: Client = stack.enter_context(cluster.client())
    client.resources.add("app", git.add("app", FILES | {"LICENSE": "MIT\n"}))
    client.projects.create("app", ["app"])
    return [client.open_plan("app", automation_profile="auto", invariants=[RULE]) for _ in range(max(LEVELS))]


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
    samples: dict[tuple[str, int], Samples] = defaultdict(Samples)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="takeback-bench-")))
        heading = f"{machine(folder)}."
        (folder / "source").mkdir()
        release = Release(folder / "source")
        run(sys.executable, "-m", "compileall", "-q", folder / "source")
        versions = {"0.1.0": open_plans(stack, folder / "old", release), "now": open_plans(stack, folder / "new", None)}
        for plans in versions.values():
            measure(plans, 2)
        # They take turns, so that a machine whose speed drifts treats them alike.
        for _ in range(options.rounds):
            for level in LEVELS:
                for version, plans in versions.items():
                    rate, times = measure(plans[:level], options.seconds)
                    samples[version, level].rates.append(rate)
                    samples[version, level].times += times
                    say(f"{version}, {level} plans: {rate:.1f} decisions a second")
    share = samples["now", max(LEVELS)].rate / max(samples["now", level].rate for level in LEVELS)
    text = f"{heading}\n\n{table(samples)}\n\nAt {max(LEVELS)} plans, throughput is {share:.0%} of the best."
    print(text)
    report.write_section(TOP / "docs", "cluster figures", text)
    if share < LEAST_SHARE:
        raise SystemExit(f"That is below the target of {LEAST_SHARE:.0%}.")


def table(samples: dict[tuple[str, int], Samples]) -> str:
    rows = [["Concurrent plans", "Decisions a second", "A decision", "Release 0.1.0", f"Gain ({TARGET}x at 50 plans)"]]
    for level in LEVELS:
        now = samples["now", level]
        before = samples["0.1.0", level]
        gain = now.rate / before.rate
        verdict = report.judged(f"{gain:.2f}x", gain >= TARGET or level != max(LEVELS))
        rows.append([str(level), f"{now.rate:.1f}", report.duration(now.times), f"{before.rate:.1f}", verdict])
    return report.markdown(rows)


if __name__ == "__main__":
    main()
