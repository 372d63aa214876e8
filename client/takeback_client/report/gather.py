"""Reads everything that the review page shows from the services."""

from __future__ import annotations

import functools
import os
from collections.abc import Container, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.decision_pb2 import Decision
from takeback.plan.v1.history_pb2 import Author, Event
from takeback.type.v1.change_pb2 import LEFT_OUT_IGNORED
from takeback.type.v1.notice_pb2 import NOTICE_KIND_EXCLUDED_WRITTEN
from takeback_client.checkpoints import Diff
from takeback_client.client import Client
from takeback_client.commits import StepCommits
from takeback_client.plans import Plan
from takeback_client.presentation.changes import change_path
from takeback_client.presentation.commits import ReviewedPaths
from takeback_client.presentation.excerpts import excerpt
from takeback_client.report.patches import Patch, read_patch
from takeback_client.reviews import Review, authors_by_path
from takeback_shared.errors import TakebackError
from takeback_shared.ids import short_name

_TOTAL_DIFF_BYTES = 12 << 20
# The decisions share this, so that a page stays small enough to open however many there are.
_DECISIONS_BYTES = 16 << 20
_MIN_DECISION_BYTES = 2 << 10
_MAX_DECISION_BYTES = 256 << 10
_PARALLEL_CALLS = 4
_TOOLS_WITH_CONTENT = ("write_file", "edit_file", "read_file")


@dataclass(frozen=True)
class DecisionDetail:
    output: str
    effect: Patch
    withholds_content: bool
    """Whether its tool wrote or read a path that git ignores or that is excluded, where secrets tend to be."""


@dataclass(frozen=True)
class Report:
    """All that the page shows."""

    plan: plan_pb2.Plan
    definition: plan_pb2.PlanDefinition
    decisions: Sequence[Decision]
    details: dict[str, DecisionDetail]
    events: Sequence[Event]
    review: Review
    total: Patch
    """From the plan's base to `plan.head_checkpoint_id`, which is the state that the page offers to apply."""
    authors: Mapping[bytes, Sequence[Author]]
    commits: StepCommits
    reviewed_paths: ReviewedPaths
    include_ignored: bool
    room: int
    """How many bytes of its input, output or diff a decision shows."""
    moved: bool
    """Whether the plan went on while it was being read."""


def gather(client: Client, plan: Plan, *, include_ignored: bool = False) -> Report:
    review = plan.diff()
    reviewed = plan.latest
    authors = authors_by_path(review, include_ignored=include_ignored)
    decisions = list(plan.decisions(include_superseded=True))
    events = list(plan.events())
    moved = plan.refresh().latest.last_event_number != reviewed.last_event_number
    equal_share = _DECISIONS_BYTES // (len(decisions) + 1)
    room = max(_MIN_DECISION_BYTES, min(equal_share, _MAX_DECISION_BYTES))
    definition = plan.definition()

    def fetch_patch(diff: Diff, size: int, also_ignored: Container[bytes] = ()) -> Patch:
        pieces = diff.pieces(include_ignored=include_ignored, binary=False, structured_statements=True)
        return read_patch(pieces, size, include_ignored=include_ignored, also_ignored=also_ignored)

    total = fetch_patch(review, _TOTAL_DIFF_BYTES)
    ignored = _ignored_paths(total)
    commits = _commits(review)
    changes = review.changes(include_ignored=include_ignored) if commits.commits else ()
    private_paths = _PrivatePaths(client, definition, reviewed.head_checkpoint_id)

    def fetch_detail(decision: Decision) -> DecisionDetail:
        run = decision.run
        effect = Patch()
        if run.changed_path_count:
            diff = Diff(client.connection, run.before_checkpoint_id, run.after_checkpoint_id)
            effect = fetch_patch(diff, room, ignored)
        withheld = not include_ignored and not effect.files and private_paths.are_used_by(decision)
        if withheld and decision.step.HasField("read_file") and not decision.exit_code:
            output = b""
        elif run.output_size > len(decision.output):
            output = b"".join(client.decisions.output(run.run_id))
        else:
            output = decision.output
        return DecisionDetail(excerpt(output, room), effect, withheld)

    with ThreadPoolExecutor(_PARALLEL_CALLS) as pool:
        details = list(pool.map(fetch_detail, decisions))
    return Report(
        plan=reviewed,
        definition=definition,
        decisions=decisions,
        details={decision.decision_id: detail for decision, detail in zip(decisions, details, strict=True)},
        events=events,
        review=review,
        total=total,
        authors=authors or {},
        commits=commits,
        reviewed_paths=ReviewedPaths(changes),
        include_ignored=include_ignored,
        room=room,
        moved=moved,
    )


def _commits(review: Review) -> StepCommits:
    """All else on the page can be read without the repository, which may be gone or out of reach."""
    try:
        return review.commits()
    except TakebackError as error:
        return StepCommits(problems=[f"The steps' commits cannot be listed. {error.message}"])


def _ignored_paths(patch: Patch) -> set[bytes]:
    ignored = [group for group in patch.left_out if group.reason == LEFT_OUT_IGNORED]
    return {change_path(change) for group in ignored for change in group.changes}


class _PrivatePaths:
    """The paths whose content the page leaves out, even where a step's own input or output holds it."""

    def __init__(self, client: Client, definition: plan_pb2.PlanDefinition, head_checkpoint_id: str) -> None:
        self._is_ignored = functools.cache(client.checkpoints.is_ignored)
        self._resources = [short_name(each.name) for each in definition.resources]
        self._head = head_checkpoint_id

    def are_used_by(self, decision: Decision) -> bool:
        run = decision.run
        tool = decision.step.WhichOneof("tool")
        if tool not in _TOOLS_WITH_CONTENT:
            return False
        if any(notice.kind == NOTICE_KIND_EXCLUDED_WRITTEN for notice in run.notices):
            return True
        path = run.reached_path or os.path.normpath(getattr(decision.step, tool).path)
        named = run.resource or short_name(decision.step.resource)
        resources = [resource for resource in self._resources if named in ("", resource)]
        checkpoints = [each for each in (self._head, run.before_checkpoint_id) if each]
        return any(self._is_ignored(checkpoint, resource, path) for checkpoint in checkpoints for resource in resources)
