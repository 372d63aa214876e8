"""MergeCheckpoints: has the sandbox service merge the change between two checkpoints into a workspace.

That is how a step's effect is kept or undone, and how a plan is rebased.
"""

from __future__ import annotations

from takeback.checkpoint.v1 import checkpoint_pb2 as api
from takeback.sandbox.v1.transfer_pb2 import MergeHeader, MergeRequest
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceStub
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.changes.compare import changes_between
from takeback_checkpoint.merging.resource_merge import ResourceMerge
from takeback_checkpoint.sandbox.change_stream import ChangeStream
from takeback_checkpoint.sandbox.scan import WorkspaceScanner
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.store.content import ContentReader
from takeback_checkpoint.store.workspace_heads import WorkspaceHeadTable
from takeback_checkpoint.tree.parts import by_resource, pair_up
from takeback_shared.db.idempotency import RequestLog
from takeback_shared.faults import fault_point
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.rpc.peers import Peers


class CheckpointMerger:
    def __init__(
        self,
        checkpoints: CheckpointTable,
        heads: WorkspaceHeadTable,
        content: ContentReader,
        requests: RequestLog,
        peers: Peers,
    ) -> None:
        self._checkpoints = checkpoints
        self._heads = heads
        self._content = content
        self._requests = requests
        self._peers = peers

    def merge(self, request: api.MergeCheckpointsRequest, caller: Caller) -> api.MergeCheckpointsResponse:
        if done := self._requests.earlier(request, api.MergeCheckpointsResponse):
            return done
        stream = self._change_stream(request, caller)
        header = MergeHeader(
            request_id=request.request_id,
            workspace=request.workspace,
            dry_run=request.dry_run,
            mark_conflicts=request.mark_conflicts,
        )
        sandbox = self._peers.sandbox(request.workspace.replica, TransferServiceStub)
        merged = sandbox.Merge(stream.requests(MergeRequest, header, self._content, caller), timeout=LONG_TIMEOUT)
        fault_point("checkpoint.merge.written")
        response = api.MergeCheckpointsResponse(
            conflicts=merged.conflicts,
            conflict_count=merged.conflict_count,
            changed_paths=merged.changed_paths,
            changed_path_count=merged.changed_path_count,
            kept_ignored_paths=merged.kept_ignored_paths,
        )
        return self._requests.once(request, api.MergeCheckpointsResponse, lambda _connection: response)

    def _change_stream(self, request: api.MergeCheckpointsRequest, caller: Caller) -> ChangeStream:
        old = self._checkpoints.get(request.from_checkpoint_id)
        new = self._checkpoints.get(request.to_checkpoint_id)
        head = self._heads.get(request.workspace.workspace_id)
        head_parts = by_resource(head.parts)
        scanner = WorkspaceScanner(self._peers, request.workspace, head, self._content.trees(), caller)
        workspace_parts = scanner.scan_workspace()
        stream = ChangeStream()
        for resource, pair in pair_up(old.parts, new.parts).items():
            if resource in request.kept_resources:
                continue
            target_rules = head_parts.get(resource, pair.new)
            merge = ResourceMerge(self._content, pair, target_rules, into_real_folder=False)
            trees = self._content.trees()
            # A rehearsal's journal means nothing without the log and the recordings beside it.
            changes = changes_between(
                trees, [pair.old], [pair.new], include_hidden=request.include_hidden, include_copies=True
            )
            for change in changes:
                merge.add_change(change._replace(ignored=merge.is_output(change)))
            merge.compare_with_target(scanner.trees, workspace_parts)
            merge.write_to(stream)
        return stream
