"""ReadCommits: has the sandbox service describe the commits in a checkpoint, since only it can run git."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.checkpoint.v1 import checkpoint_pb2 as api
from takeback.sandbox.v1.transfer_pb2 import DescribeCommitsHeader, DescribeCommitsRequest
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceStub
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.merging.git_history import GitHistories
from takeback_checkpoint.sandbox.change_stream import ChangeStream
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.store.content import ContentReader
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.rpc.peers import Peers


class CommitReader:
    def __init__(self, checkpoints: CheckpointTable, content: ContentReader, peers: Peers) -> None:
        self._checkpoints = checkpoints
        self._content = content
        self._peers = peers

    def read(self, request: api.ReadCommitsRequest, caller: Caller) -> Iterator[api.ReadCommitsResponse]:
        found = GitHistories(self._checkpoints, self._content, request.source, request.base_checkpoint_id)
        if not found.histories:
            return
        stream = ChangeStream()
        stream.add_git_files(found.files)
        header = DescribeCommitsHeader(histories=found.histories, patches=request.patches)
        requests = stream.requests(DescribeCommitsRequest, header, self._content, caller)
        sandbox = self._peers.sandbox(request.replica, TransferServiceStub)
        for response in sandbox.DescribeCommits(requests, timeout=LONG_TIMEOUT):
            yield api.ReadCommitsResponse(piece=response.piece)
