"""Reads everything that the review page shows from the services."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.decision_pb2 import Decision
from takeback.plan.v1.history_pb2 import Event
from takeback_client.checkpoints import Diff
from takeback_client.client import Client
from takeback_client.excerpts import excerpt
from takeback_client.plans import Plan
from takeback_client.report.patches import Patch, read_patch

_TOTAL_DIFF_BYTES = 12 << 20
# The decisions share this, so that a page stays small enough to open however many there are.
_DECISIONS_BYTES = 16 << 20
_LEAST_BYTES, _MOST_BYTES = 2 << 10, 256 << 10
_PARALLEL_CALLS = 4


@dataclass(frozen=True)
class Detail:
    output: str
    effect: Patch


@dataclass(frozen=True)
class Report:
    plan: plan_pb2.Plan
    definition: plan_pb2.PlanDefinition
    decisions: Sequence[Decision]
    details: dict[str, Detail]
    events: Sequence[Event]
    total: Patch
    """From the plan's base to `plan.head_checkpoint_id`, which is the state that the page offers to apply."""
    include_ignored: bool
    room: int
    """How many bytes of its input, output or diff a decision shows."""
    moved: bool
    """Whether the plan went on while it was being read."""


def gather(client: Client, plan: Plan, *, include_ignored: bool = False) -> Report:
    seen = plan.refresh().latest
    decisions = list(plan.decisions(include_superseded=True))
    events = list(plan.events())
    moved = plan.refresh().latest.last_event_number != seen.last_event_number
    room = max(_LEAST_BYTES, min(_DECISIONS_BYTES // (len(decisions) + 1), _MOST_BYTES))

    def patch(before: str, after: str, size: int) -> Patch:
        pieces = Diff(client.connection, before, after).pieces(include_ignored=include_ignored, binary=False)
        return read_patch(pieces, size, include_ignored=include_ignored)

    def detail(decision: Decision) -> Detail:
        run, output = decision.run, decision.output
        if run.output_size > len(output):
            output = b"".join(client.decisions.output(run.run_id))
        effect = patch(run.before_checkpoint_id, run.after_checkpoint_id, room) if run.changed_path_count else Patch()
        return Detail(excerpt(output, room), effect)

    with ThreadPoolExecutor(_PARALLEL_CALLS) as pool:
        details = dict(zip((each.decision_id for each in decisions), pool.map(detail, decisions), strict=True))
    total = patch(seen.base_checkpoint_id, seen.head_checkpoint_id, _TOTAL_DIFF_BYTES)
    return Report(seen, plan.definition(), decisions, details, events, total, include_ignored, room, moved)
