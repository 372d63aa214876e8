"""Stubs of the services below this one, and the reads that take more than one call."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from google.protobuf import json_format

from takeback.checkpoint.v1 import (
    checkpoint_pb2,
    checkpoint_pb2_grpc,
    content_pb2,
    content_pb2_grpc,
    retention_pb2_grpc,
)
from takeback.invariant.v1 import invariant_pb2_grpc, verdict_pb2_grpc
from takeback.plan.v1.decision_pb2 import Run
from takeback.plan.v1.plan_pb2 import Plan
from takeback.sandbox.v1 import (
    process_pb2_grpc,
    program_pb2_grpc,
    resource_pb2_grpc,
    transfer_pb2,
    transfer_pb2_grpc,
    workspace_pb2_grpc,
)
from takeback.type.v1.change_pb2 import Change, Entry
from takeback.type.v1.statement_pb2 import Statement
from takeback.type.v1.workspace_pb2 import Receipt
from takeback_shared.errors import TakebackError, UnavailableError
from takeback_shared.paths import full_path
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.rpc.paging import MAX_PAGE_SIZE
from takeback_shared.rpc.peers import Peers

MAX_PATHS_LISTED = 1000


class ServiceClients:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self.checkpoints = peers.stub("checkpoint", checkpoint_pb2_grpc.CheckpointServiceStub)
        self.content = peers.stub("checkpoint", content_pb2_grpc.ContentServiceStub)
        self.retention = peers.stub("checkpoint", retention_pb2_grpc.RetentionServiceStub)
        self.invariants = peers.stub("invariant", invariant_pb2_grpc.InvariantServiceStub)
        self.verdicts = peers.stub("invariant", verdict_pb2_grpc.VerdictServiceStub)
        self.resources = peers.stub("sandbox", resource_pb2_grpc.ResourceServiceStub)

    def workspaces(self, replica: str) -> workspace_pb2_grpc.WorkspaceServiceStub:
        return self._peers.sandbox(replica, workspace_pb2_grpc.WorkspaceServiceStub)

    def processes(self, replica: str) -> process_pb2_grpc.ProcessServiceStub:
        return self._peers.sandbox(replica, process_pb2_grpc.ProcessServiceStub)

    def boundaries(self, replica: str) -> program_pb2_grpc.BoundaryServiceStub:
        return self._peers.sandbox(replica, program_pb2_grpc.BoundaryServiceStub)

    def settle_apply(self, apply_id: str, workspace_id: str, replica: str) -> transfer_pb2.SettleApplyResponse:
        """The journal is shared, so any replica can answer for one that is away."""
        request = transfer_pb2.SettleApplyRequest(apply_id=apply_id, workspace_id=workspace_id)
        try:
            outcomes = self._peers.sandbox(replica, transfer_pb2_grpc.OutcomeServiceStub)
            return outcomes.SettleApply(request, timeout=LONG_TIMEOUT)
        except TakebackError as error:
            if not (replica and is_sandbox_away(error)):
                raise
            return self.settle_apply(apply_id, workspace_id, "")

    def record_apply(self, plan: Plan, receipt: Receipt) -> None:
        """Makes sure that the checkpoints exist which a receipt of the plan names for what was written."""
        if receipt.after_checkpoint_id:
            base = receipt.base_checkpoint_id or plan.base_checkpoint_id
            request = checkpoint_pb2.RecordApplyRequest(receipt=receipt, base_checkpoint_id=base, plan_id=plan.plan_id)
            self.checkpoints.RecordApply(request, timeout=LONG_TIMEOUT)

    def checkpoint(self, checkpoint_id: str) -> checkpoint_pb2.Checkpoint:
        request = checkpoint_pb2.GetCheckpointRequest(checkpoint_id=checkpoint_id)
        return self.checkpoints.GetCheckpoint(request).checkpoint

    def tree_of(self, checkpoint_id: str) -> str:
        return self.checkpoint(checkpoint_id).tree_id

    def require_checkpoint(self, checkpoint_id: str) -> None:
        """Raises if it has been pruned."""
        self.tree_of(checkpoint_id)

    def changes(self, before: str, after: str, *, hidden: bool = False, find_renames: bool = False) -> Iterator[Change]:
        """Fetches pages as they are needed."""
        request = content_pb2.ListChangesRequest(
            from_checkpoint_id=before,
            to_checkpoint_id=after,
            include_hidden=hidden,
            find_renames=find_renames,
            page_size=MAX_PAGE_SIZE,
        )
        while True:
            page = self.content.ListChanges(request, timeout=LONG_TIMEOUT)
            yield from page.changes
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def changed_paths(self, before: str, after: str) -> tuple[list[bytes], int]:
        """The first paths that differ, and how many do."""
        changes = self.changes(before, after)
        paths = [full_path(change.resource, change.path) for change in islice(changes, MAX_PATHS_LISTED)]
        return paths, len(paths) + sum(1 for _ in changes)

    def unignored_paths(self, before: str, after: str) -> tuple[list[bytes], int]:
        """As `changed_paths`, less those that git ignores."""
        places = self.places(before, after, ignored=False)
        return [full_path(*place) for place in heapq.nsmallest(MAX_PATHS_LISTED, places)], len(places)

    def places(self, before: str, after: str, *, ignored: bool) -> set[tuple[str, bytes]]:
        """The resources and paths of the changes that git ignores, or of the others."""
        return {(change.resource, change.path) for change in self.changes(before, after) if change.ignored == ignored}

    def entry(self, checkpoint_id: str, resource: str, path: bytes) -> Entry:
        """What a path holds. An empty entry stands for nothing."""
        request = content_pb2.GetEntryRequest(checkpoint_id=checkpoint_id, resource=resource, path=path)
        return self.content.GetEntry(request).entry

    def read(self, entry: Entry) -> Iterator[bytes]:
        request = content_pb2.ReadContentRequest(content_id=entry.content_id)
        return (piece.data for piece in self.content.ReadContent(request, timeout=LONG_TIMEOUT))

    def statement(self, entry: Entry) -> Statement:
        """What an entry of a database's journal holds."""
        return json_format.Parse(b"".join(self.read(entry)), Statement(), ignore_unknown_fields=True)

    def changes_resource(self, run: Run, resource: str) -> bool:
        """For a run that has an effect."""
        if run.changed_path_count <= len(run.changed_paths):  # It lists them all.
            return any(path.startswith(f"{resource}/".encode()) for path in run.changed_paths)
        return any(
            each.resource == resource for each in self.changes(run.before_checkpoint_id, run.after_checkpoint_id)
        )

    def read_together(self, content_ids: Sequence[bytes]) -> dict[bytes, bytes]:
        """A replica of release 0.1.0 sends none of them under its id."""
        pieces = defaultdict(list)
        if content_ids:
            request = content_pb2.ReadContentRequest(content_id=content_ids[0], more_content_ids=content_ids[1:])
            for piece in self.content.ReadContent(request, timeout=LONG_TIMEOUT):
                pieces[piece.content_id].append(piece.data)
        return {content_id: b"".join(data) for content_id, data in pieces.items() if content_id}


def is_sandbox_away(error: TakebackError) -> bool:
    return isinstance(error, UnavailableError) and error.metadata.get("service") == "sandbox"
