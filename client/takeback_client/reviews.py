"""A plan's total diff as Apply would write it, with what a reviewer needs beside it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from takeback.plan.v1.history_pb2 import Author, GetReviewResponse, ListAuthorsRequest, ListCommitsRequest, PathAuthors
from takeback.plan.v1.history_pb2_grpc import HistoryServiceStub
from takeback_client.checkpoints import Diff
from takeback_client.commits import StepCommits
from takeback_client.connection import ServiceConnection
from takeback_shared.errors import AbortedError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT


class Review(Diff):
    """What `Plan.diff` returns."""

    def __init__(self, connection: ServiceConnection, found: GetReviewResponse) -> None:
        super().__init__(connection, found.plan.base_checkpoint_id, found.plan.head_checkpoint_id, found.preview)
        self.plan_id = found.plan.plan_id
        self.preview = found.preview
        """Which resources are worked on in place, and which get a branch."""
        self.notices = list(found.notices)
        """What the plan's steps did that no checkpoint holds, and so no diff shows."""
        self.undone_by = dict(found.undone_by)
        """For each decision whose effect an undo has removed, that undo's id."""

    def authors(self, *, include_ignored: bool = False) -> Iterator[PathAuthors]:
        """The decisions behind each changed file and statement. Fails with PLAN_MOVED if the plan has moved on."""
        if self.checkpoint_id:
            request = ListAuthorsRequest(
                plan_id=self.plan_id, expected_head=self.checkpoint_id, include_ignored=include_ignored
            )
            for response in self._connection.stub(HistoryServiceStub).ListAuthors(request, timeout=LONG_TIMEOUT):
                yield from response.paths

    def commits(self, *, patches: bool = False) -> StepCommits:
        """The git commits that the steps have made, which `apply` delivers with `keep_commits`."""
        if not self.checkpoint_id:
            return StepCommits()
        request = ListCommitsRequest(plan_id=self.plan_id, reviewed_checkpoint=self.checkpoint_id, patches=patches)
        responses = self._connection.stub(HistoryServiceStub).ListCommits(request, timeout=LONG_TIMEOUT)
        return StepCommits.from_pieces(response.piece for response in responses)


def authors_by_path(review: Review, *, include_ignored: bool) -> dict[bytes, Sequence[Author]] | None:
    """None for a plan that is at work, and has moved on since the review began. Its diff can still be shown."""
    try:
        return {found.path: found.authors for found in review.authors(include_ignored=include_ignored)}
    except AbortedError as error:
        if error.reason != Reason.PLAN_MOVED:
            raise
        return None
