"""ApplyCheckpoint: sends a reviewed change to the sandbox service, to be merged into the real resources.

The sandbox service does the writing, and recovers from a crash in it. Its record is also what makes a repeat return
the first receipt, so none is kept here.
"""

from __future__ import annotations

from collections.abc import Iterable

from takeback.checkpoint.v1 import checkpoint_pb2 as api
from takeback.sandbox.v1 import transfer_pb2
from takeback.sandbox.v1.transfer_pb2 import ApplyHeader, ApplyRequest, ApplyResponse
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceStub
from takeback.type.v1.change_pb2 import ApplyPreview
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.changes.preview import previewed_changes
from takeback_checkpoint.merging.git_history import GitHistories
from takeback_checkpoint.merging.resource_merge import ResourceMerge
from takeback_checkpoint.sandbox.change_stream import ChangeStream
from takeback_checkpoint.sandbox.scan import WorkspaceScanner
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.store.content import ContentReader
from takeback_checkpoint.store.workspace_heads import WorkspaceHeadTable
from takeback_checkpoint.tree.parts import Parts, pair_up
from takeback_shared.faults import fault_point
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.rpc.peers import Peers


class CheckpointApplier:
    def __init__(
        self, checkpoints: CheckpointTable, heads: WorkspaceHeadTable, content: ContentReader, peers: Peers
    ) -> None:
        self._checkpoints = checkpoints
        self._heads = heads
        self._content = content
        self._peers = peers

    def apply(self, request: api.ApplyCheckpointRequest, caller: Caller) -> api.ApplyCheckpointResponse:
        """Sends the change without what the real resources have changed, and again with that if the sandbox asks."""
        base = self._checkpoints.get(request.base_checkpoint_id)
        reviewed = self._checkpoints.get(request.checkpoint_id)
        merges = self._merges(base.parts, reviewed.parts, include_ignored=request.options.include_ignored)
        commits = GitHistories(self._checkpoints, self._content, request.commits, base.checkpoint_id)
        header = ApplyHeader(
            request_id=request.request_id,
            workspace=request.workspace,
            checkpoint_id=reviewed.checkpoint_id,
            options=request.options,
            target_changes=transfer_pb2.TARGET_CHANGES_ON_REQUEST,
            histories=commits.histories,
            has_histories=request.HasField("commits"),
        )
        if any(merge.outputs for merge in merges):
            # The times that build outputs get depend on what the real resources have changed.
            header.target_changes = transfer_pb2.TARGET_CHANGES_NEEDED
        applied = self._send(header, merges, commits, caller)
        if applied.needs_target_changes:
            head = self._heads.get(request.workspace.workspace_id)
            scanner = WorkspaceScanner(self._peers, request.workspace, head, self._content.trees(), caller)
            real_parts = scanner.scan_real_files(applied.needs_target_changes)
            for merge in merges:
                merge.compare_with_target(scanner.trees, real_parts)
            header.target_changes = transfer_pb2.TARGET_CHANGES_SENT
            applied = self._send(header, merges, commits, caller)
        fault_point("checkpoint.apply.written")
        return api.ApplyCheckpointResponse(
            receipt=applied.receipt if applied.HasField("receipt") else None,
            conflicts=applied.conflicts,
            moved_resources=applied.moved_resources,
            warnings=applied.warnings,
            phases=applied.phases if applied.HasField("phases") else None,
        )

    def _merges(self, base: Parts, reviewed: Parts, *, include_ignored: bool) -> list[ResourceMerge]:
        merges = {
            resource: ResourceMerge(self._content, pair, pair.new, into_real_folder=True)
            for resource, pair in pair_up(base, reviewed).items()
        }
        for change in previewed_changes(self._content, base, reviewed, ApplyPreview(), include_ignored=include_ignored):
            merges[change.resource].add_change(change)
        return list(merges.values())

    def _send(
        self, header: ApplyHeader, merges: Iterable[ResourceMerge], commits: GitHistories, caller: Caller
    ) -> ApplyResponse:
        # Only these requests hold the stream, so its memory is free again before the sandbox service starts to write.
        requests = _change_stream(merges, commits).requests(ApplyRequest, header, self._content, caller)
        sandbox = self._peers.sandbox(header.workspace.replica, TransferServiceStub)
        return sandbox.Apply(requests, timeout=LONG_TIMEOUT)


def _change_stream(merges: Iterable[ResourceMerge], commits: GitHistories) -> ChangeStream:
    stream = ChangeStream()
    stream.add_git_files(commits.files)
    for merge in merges:
        merge.write_to(stream)
    return stream
