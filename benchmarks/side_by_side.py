"""Takeback and its peers on the large tree, in turns, as the user who runs this.

`python -m benchmarks.side_by_side FOLDER ROUNDS [--all]` prints each strategy's samples as JSON. FOLDER holds the trees
`large` and `small`. It is a program of its own so that it can be run as another user.
"""

from __future__ import annotations

import argparse
import itertools
import json
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from benchmarks import peers, sizes
from benchmarks.measuring import Measures, Results, disk_bytes, edit, peak_memory, picks, run, say, settle, timed
from benchmarks.product import RULE, Services, decide, services
from takeback.invariant.v1.invariant_pb2 import CHECK_TIME_EACH_DECISION, Invariant
from takeback_client.plans import Plan

DEFAULT = "git_worktree"
OTHERS = ("overlay", "copy_on_write", "snapshot")
_COMMAND_RULE = Invariant(name="true", text="It passes", command="true", time=CHECK_TIME_EACH_DECISION)
_COPIES = 3
_FEW_ROUNDS = 5
_WARM_UP_ROUNDS = 2
# What follows one answer, such as making the next step's namespaces, must not count against the next measure.
_GAP_SECONDS = 0.03


class PlanOnTree:
    """Each method prepares one measure, and returns its time."""

    def __init__(self, takeback: Services, plan: Plan, tree: Path) -> None:
        self.plan = plan
        self._files = picks(tree)
        self._numbers = itertools.count()
        self._sandbox = tree
        if not plan.latest.sandboxes[0].in_place:
            self._sandbox = takeback.home / f"sandbox/workspaces/{plan.plan_id}/sandboxes/{tree.name}/files"

    def measures(self) -> Measures:
        return {
            "checkpoint": self.checkpoint,
            "decision": self.decision,
            "folder": self.folder,
            "rollback": self.rollback,
        }

    def checkpoint(self) -> float:
        edit(self._sandbox, next(self._files))  # From outside, since a step would take its own checkpoints.
        return timed(lambda: _expect_three(self.plan.checkpoint().metadata.extra.diff_path_count))

    def decision(self) -> float:
        return timed(lambda: decide(self.plan, next(self._files)))

    def folder(self) -> float:
        return timed(lambda: decide(self.plan, next(self._files), f"mkdir new{next(self._numbers)}; "))

    def rollback(self) -> float:
        target = self.plan.latest.head_checkpoint_id
        decide(self.plan, next(self._files))
        time.sleep(_GAP_SECONDS)
        return timed(lambda: _expect_three(len(self.plan.rollback(target).changed_paths)))


def in_turns(measures: Measures, rounds: int) -> Results:
    results: Results = defaultdict(list)
    settle()
    for _ in range(_WARM_UP_ROUNDS + rounds):
        for name, measure in measures.items():
            time.sleep(_GAP_SECONDS)
            results[name].append(measure())
    return {name: samples[_WARM_UP_ROUNDS:] for name, samples in results.items()}


def measure_default(folder: Path, rounds: int) -> Results:
    large = folder / "large"
    results: Results = defaultdict(list)
    with peers.jj_beside(large) as jj, services(folder / "home") as takeback:
        say("First commit and first plan")
        results["git_first"].append(peers.make_repository(large))
        project = takeback.project(large, "auto")
        with peak_memory(takeback.pid, results["memory"]), peers.git_beside(large) as git:
            first = PlanOnTree(takeback, _timed_plan(lambda: takeback.open(project), results["first"]), large)
            _measure_disk(takeback, project, results)
            say("Decisions")
            ruled = PlanOnTree(takeback, takeback.client.open_plan(project, invariants=[RULE, _COMMAND_RULE]), large)
            small = PlanOnTree(takeback, takeback.open(_small_project(takeback, folder)), folder / "small")
            others = {"rule": ruled.decision, "small_decision": small.decision, **git, **jj}
            results |= in_turns(first.measures() | others, rounds)
            _close(takeback, ruled.plan)
            _close(takeback, small.plan)
            say("Second plans and forks")
            head = first.plan.latest.head_checkpoint_id
            for _ in range(_COPIES):
                results["git_second"].append(peers.time_worktree(large))
                _close(takeback, _timed_plan(lambda: takeback.open(project), results["second"]))
                _close(takeback, _timed_plan(lambda: first.plan.fork(head), results["fork"]))
    return results


def measure_other(strategy: str, folder: Path) -> Results:
    say(strategy)
    large = folder / "large"
    results: Results = defaultdict(list)
    with services(folder / "home") as takeback, peak_memory(takeback.pid, results["memory"]):
        project = takeback.project(large, strategy)
        plan = _timed_plan(lambda: takeback.open(project), results["first"])
        start = plan.latest.head_checkpoint_id
        results |= in_turns(PlanOnTree(takeback, plan, large).measures(), _FEW_ROUNDS)
        plan.rollback(start)
        _close(takeback, plan)  # A folder that is worked on in place has one plan at a time.
        _close(takeback, _timed_plan(lambda: takeback.open(project), results["second"]))
    return results


def _small_project(takeback: Services, folder: Path) -> str:
    peers.make_repository(folder / "small")
    return takeback.project(folder / "small", "auto")


def _measure_disk(takeback: Services, project: str, results: Results) -> None:
    before = disk_bytes(takeback.home)
    second = takeback.open(project)
    results["second_disk"].append((disk_bytes(takeback.home) / before - 1) * 100)
    _close(takeback, second)


def _timed_plan(make: Callable[[], Plan], samples: list[float]) -> Plan:
    settle()
    started = time.perf_counter()
    plan = make()
    samples.append(time.perf_counter() - started)
    assert plan.state == "waiting", plan.latest
    return plan


def _close(takeback: Services, plan: Plan) -> None:
    plan.cancel()
    while any((takeback.home / "sandbox/trash").iterdir()):
        time.sleep(0.1)


def _expect_three(count: int) -> None:
    assert count == 3, count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rounds", type=int)
    parser.add_argument("--all", action="store_true", help="also the other strategies, a long plan and large files")
    options = parser.parse_args()
    found = {DEFAULT: measure_default(options.folder, options.rounds)}
    if options.all:
        found[DEFAULT] |= sizes.measure(options.folder, options.rounds)
    # The other strategies are for plain folders, and the next user makes a first commit too.
    run("rm", "-rf", options.folder / "large/.git", options.folder / "small/.git")
    if options.all:
        found |= {strategy: measure_other(strategy, options.folder) for strategy in OTHERS}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
