"""What a review and a receipt say of the steps' commits."""

from __future__ import annotations

from collections.abc import Iterable

from takeback.type.v1.change_pb2 import Change
from takeback.type.v1.workspace_pb2 import Delivery
from takeback_client.commits import StepCommit
from takeback_client.presentation.words import counted

ONLY_IN_HISTORY = "not in the plan's diff, yet in the branch's history"


class ReviewedPaths:
    """Tells what a commit carries beyond the diff: uncommitted work of the user's, or an ignored or a deleted file."""

    def __init__(self, changes: Iterable[Change]) -> None:
        self._written = {(change.resource, change.path) for change in changes if not change.left_out}

    def only_in_history(self, found: StepCommit) -> list[bytes]:
        if found.commit.undone:
            return []
        return [each.path for each in found.paths if (found.commit.resource, each.path) not in self._written]


def commit_remark(found: StepCommit) -> str:
    if found.commit.undone:
        return "left out, as its step was undone"
    if found.commit.existing:
        return "already in the repository"
    return "a merge" if len(found.commit.parent_ids) > 1 else ""


def delivered_commits(delivery: Delivery) -> str:
    """Empty if the steps made none."""
    if delivery.squashed_commit_count:
        return f"the steps' {counted(delivery.squashed_commit_count, 'commit')}, squashed into one"
    if not delivery.kept_commit_count:
        return ""
    rest = ", and one for the rest" if delivery.commit_count > delivery.kept_commit_count else ""
    return f"the steps' {counted(delivery.kept_commit_count, 'commit')}{rest}"
