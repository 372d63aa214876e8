"""Lays a plan's decisions out as a tree, in which work that was taken back branches off where it began. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from takeback.plan.v1.decision_pb2 import Decision, Run

_MAX_GUIDES = 8


@dataclass
class TreeRow:
    """A decision, or with `branch` the heading of a line of superseded ones, which starts with `decision`."""

    level: int
    decision: Decision
    branch: Sequence[Decision] = ()
    guides: Sequence[str] = ()
    """The lines that lead to it, one for each level: `blank` or `through`, and at the end `tee` or `elbow`."""
    has_children: bool = False


def lay_out(decisions: Sequence[Decision], earlier_runs: Iterable[Run]) -> list[TreeRow]:
    """`decisions` are in the order that the service lists them. `earlier_runs` fill the gaps between their runs."""
    successors = _superseded_successors(decisions, earlier_runs)
    rows: list[TreeRow] = []

    def branches(decision_id: str) -> Iterator[list[Decision]]:
        for first in successors.pop(decision_id, ()):
            line = [first]
            # Where a superseded line forks, the latest work continues it, and the rest branches off in turn.
            while following := successors.get(line[-1].decision_id):
                line.append(following.pop())
            yield line

    def rows_of(line: Sequence[Decision], top: int) -> Iterator[TreeRow]:
        child_level: dict[str, int] = {}
        for decision in line:
            level = child_level.get(decision.parent_id, top)
            child_level[decision.decision_id] = level + 1
            yield TreeRow(level, decision)
            for branch in branches(decision.decision_id):
                yield TreeRow(child_level.get(branch[0].parent_id, top), branch[0], branch)

    # It keeps its own stack, because branches can nest deeply.
    stack = [
        (TreeRow(0, branch[0], branch) for branch in branches("")),
        rows_of([decision for decision in decisions if not decision.superseded], 0),
    ]
    while stack:
        row = next(stack[-1], None)
        if row is None:
            stack.pop()
            continue
        rows.append(row)
        if row.branch:
            stack.append(rows_of(row.branch, row.level + 1))
    _draw_guides(rows)
    return rows


def _superseded_successors(decisions: Sequence[Decision], earlier_runs: Iterable[Run]) -> dict[str, list[Decision]]:
    """For each decision, the superseded ones that ran straight after it, oldest first."""
    parents = {run.run_id: run.parent_run_id for run in earlier_runs}
    shown = {decision.run.run_id: decision.decision_id for decision in decisions}
    successors: defaultdict[str, list[Decision]] = defaultdict(list)
    for decision in sorted((each for each in decisions if each.superseded), key=lambda each: each.run.run_id):
        run_id = decision.run.parent_run_id
        while run_id and run_id not in shown:
            run_id = parents.get(run_id, "")
        successors[shown.get(run_id, "")].append(decision)
    return successors


def _draw_guides(rows: Sequence[TreeRow]) -> None:
    """Goes from the last row up. `continuing` has the levels whose vertical line goes on below the present row."""
    continuing: set[int] = set()
    next_level = 0
    for row in reversed(rows):
        outer = range(max(row.level - _MAX_GUIDES + 1, 1), row.level)
        if row.level:
            stems = ["through" if level in continuing else "blank" for level in outer]
            row.guides = [*stems, "tee" if row.level in continuing else "elbow"]
        row.has_children = next_level > row.level
        next_level = row.level
        continuing = {level for level in continuing if level < row.level} | {row.level}
