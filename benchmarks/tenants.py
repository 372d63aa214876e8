"""One team's decisions while another floods its quota, on a cluster on this machine: `make bench-tenants`."""

from __future__ import annotations

import argparse
import json
import os
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import report
from benchmarks.cluster import FILES, RULE, decide, measure, start_cluster
from benchmarks.measuring import TOP, machine, say
from takeback_client import Client, Plan
from takeback_shared.errors import ResourceExhaustedError

TARGET = 2
OPEN_PLANS = 20
OPENERS = 8
RUNNING_STEPS = max(len(os.sched_getaffinity(0)) // 2, 1)


class Flood:
    """A caller for each of a team's plans, and more that ask for new ones. None pauses after a refusal."""

    def __init__(self, client: Client) -> None:
        plans = [open_plan(client) for _ in range(OPEN_PLANS)]
        self._requests: list[Callable[[], object]] = [partial(decide, plan) for plan in plans]
        self._requests += [partial(open_plan, client)] * OPENERS
        self.outcomes: Counter[str] = Counter()
        """`done`, or the quota or the reason that refused it."""

    @contextmanager
    def running(self) -> Iterator[None]:
        stopping = threading.Event()
        with ThreadPoolExecutor(len(self._requests)) as pool:
            callers = [pool.submit(_repeat, request, stopping) for request in self._requests]
            try:
                yield
            finally:
                stopping.set()
        for caller in callers:
            self.outcomes += caller.result()


def _repeat(request: Callable[[], object], stopping: threading.Event) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    while not stopping.is_set():
        try:
            request()
        except ResourceExhaustedError as refusal:
            outcomes[refusal.metadata.get("quota", refusal.reason)] += 1
        else:
            outcomes["done"] += 1
    return outcomes


def open_plan(client: Client) -> Plan:
    return client.open_plan("app", automation_profile="auto", invariants=[RULE])


def start_teams(stack: ExitStack, folder: Path) -> list[Client]:
    """Two teams with the same quota, each with a token of its own and a project on a git URL."""
    quotas = {"*": {"open_plans": OPEN_PLANS, "running_steps": RUNNING_STEPS, "stored_bytes": "1GiB"}}
    cluster, git = start_cluster(stack, folder, plan_settings={"namespace_quotas": json.dumps(quotas)})
    clients: list[Client] = []
    for namespace in ("quiet", "flooding"):
        client = stack.enter_context(cluster.client(namespaces=[namespace]))
        client.resources.add("app", git.add(namespace, FILES | {"LICENSE": "MIT\n"}))
        client.projects.create("app", ["app"])
        clients.append(client)
    return clients


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="how long each half of a round runs")
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    alone: list[float] = []
    beside: list[float] = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="takeback-bench-")))
        heading = f"{machine(folder)}."
        quiet, flooding = start_teams(stack, folder)
        plans = [open_plan(quiet)]
        flood = Flood(flooding)
        measure(plans, 1)
        # They take turns, so that a machine whose speed drifts treats them alike.
        for _ in range(options.rounds):
            alone += measure(plans, options.seconds)[1]
            with flood.running():
                beside += measure(plans, options.seconds)[1]
            say(f"Alone {report.duration(alone)}, beside the flood {report.duration(beside)}")
    if not all(flood.outcomes[kind] for kind in ("done", "running_steps", "open_plans")):
        raise SystemExit(f"The flood did not both work and reach its quotas: {dict(flood.outcomes)}")
    ratio = median(beside) / median(alone)
    text = f"{heading}\n\n{table(alone, beside, ratio)}\n\n{summary(flood.outcomes)}"
    print(text)
    report.write_section(TOP / "docs", "tenant figures", text)
    if ratio > TARGET:
        raise SystemExit(f"That is above the target of {TARGET}x.")


def table(alone: list[float], beside: list[float], ratio: float) -> str:
    titles = ["A decision, alone", "Beside the flood", f"Ratio of medians (at most {TARGET}x)"]
    row = [report.duration(alone), report.duration(beside), report.judged(f"{ratio:.2f}x", ratio <= TARGET)]
    return report.markdown([titles, row])


def summary(outcomes: Counter[str]) -> str:
    return (
        f"With `running_steps` at {RUNNING_STEPS}, the flooding team got {outcomes['done']:,} decisions, and was "
        f"refused {outcomes['running_steps']:,} steps and {outcomes['open_plans']:,} plans."
    )


if __name__ == "__main__":
    main()
