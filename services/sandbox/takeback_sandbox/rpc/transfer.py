"""TransferService: moves state and content into and out of workspaces, and applies it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

from grpc import ServicerContext

from takeback.sandbox.v1 import transfer_pb2 as pb
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceServicer
from takeback_sandbox.apply.applier import Applier
from takeback_sandbox.apply.commit_review import CommitReviewer
from takeback_sandbox.entries import Entry
from takeback_sandbox.errors import workspace_changed
from takeback_sandbox.files.folder import BLOCK_BYTES
from takeback_sandbox.strategies.common.real_files import RealFiles
from takeback_sandbox.workspaces import transfer
from takeback_sandbox.workspaces.messages import path_entries
from takeback_sandbox.workspaces.registry import WorkspaceRegistry
from takeback_sandbox.workspaces.spool import Spooler
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import servicer

_FILES_OPEN_AT_ONCE = 100
_PIECE_OVERHEAD_BYTES = 64


@servicer
class TransferService(TransferServiceServicer):
    """Streams are sent and received without the workspace's lock, so a stalled caller cannot block a successor."""

    def __init__(
        self,
        workspaces: WorkspaceRegistry,
        spooler: Spooler,
        real_files: RealFiles,
        applier: Applier,
        commits: CommitReviewer,
    ) -> None:
        self._spooler = spooler
        self._real_files = real_files
        self._workspaces = workspaces
        self._applier = applier
        self._commits = commits

    def Capture(self, request: pb.CaptureRequest, context: ServicerContext) -> pb.CaptureResponse:
        with self._workspaces.hold(request.workspace) as workspace:
            return transfer.capture(workspace, request)

    def ListEntries(self, request: pb.ListEntriesRequest, context: ServicerContext) -> Iterator[pb.ListEntriesResponse]:
        with self._workspaces.hold(request.workspace) as workspace:
            listing = transfer.list_entries(workspace, request, self._real_files)
        size = transfer.ENTRIES_A_MESSAGE
        for start in range(0, len(listing), size):
            yield pb.ListEntriesResponse(entries=path_entries(listing[start : start + size]))

    def ReadFiles(self, request: pb.ReadFilesRequest, context: ServicerContext) -> Iterator[pb.ReadFilesResponse]:
        response = pb.ReadFilesResponse()
        size = 0
        for entry, file in self._open_files(request):
            left = entry.size
            while True:
                data = file.read(min(left, BLOCK_BYTES))
                if left and not data:
                    raise workspace_changed()
                left -= len(data)
                response.pieces.add(content_id=entry.data, data=data, last=not left)
                size += len(data) + _PIECE_OVERHEAD_BYTES
                if size >= BLOCK_BYTES:
                    yield response
                    response = pb.ReadFilesResponse()
                    size = 0
                if not left:
                    break
        if size:
            yield response

    def Restore(self, request_iterator: Iterator[pb.RestoreRequest], context: ServicerContext) -> pb.RestoreResponse:
        header, batches = _header_and_batches(request_iterator)
        with (
            self._spooler.receiving(batches, with_old=False, with_ignored=True) as spool,
            self._workspaces.hold(header.workspace) as workspace,
        ):
            return transfer.restore(workspace, header, spool)

    def Merge(self, request_iterator: Iterator[pb.MergeRequest], context: ServicerContext) -> pb.MergeResponse:
        header, batches = _header_and_batches(request_iterator)
        with (
            self._spooler.receiving(batches, with_old=True, with_ignored=True) as spool,
            self._workspaces.hold(header.workspace) as workspace,
        ):
            return transfer.merge(workspace, header, spool)

    def ReserveTimes(self, request: pb.ReserveTimesRequest, context: ServicerContext) -> pb.ReserveTimesResponse:
        with self._workspaces.hold(request.workspace) as workspace:
            return transfer.reserve_times(workspace, request)

    def Apply(self, request_iterator: Iterator[pb.ApplyRequest], context: ServicerContext) -> pb.ApplyResponse:
        header, batches = _header_and_batches(request_iterator)
        changes = _until_content(batches)
        if answer := self._applier.look_ahead(header, changes):
            return answer
        batches = itertools.chain(changes, batches)
        with self._spooler.receiving(batches, with_old=True, with_ignored=header.options.include_ignored) as spool:
            return self._applier.apply(header, spool)

    def DescribeCommits(
        self, request_iterator: Iterator[pb.DescribeCommitsRequest], context: ServicerContext
    ) -> Iterator[pb.DescribeCommitsResponse]:
        header, batches = _header_and_batches(request_iterator)
        with self._spooler.receiving(batches, with_old=False, with_ignored=True) as spool:
            for piece in self._commits.describe(header, spool):
                yield pb.DescribeCommitsResponse(piece=piece)

    def _open_files(self, request: pb.ReadFilesRequest) -> Iterator[tuple[Entry, BinaryIO]]:
        for start in range(0, len(request.paths), _FILES_OPEN_AT_ONCE):
            with ExitStack() as stack:
                opened = []
                with self._workspaces.hold(request.workspace) as workspace:
                    for path in request.paths[start : start + _FILES_OPEN_AT_ONCE]:
                        entry, file = workspace.sandbox_of(request.resource).read(path)
                        opened.append((entry, stack.enter_context(file)))
                yield from opened


def _until_content(batches: Iterator[pb.ChangeBatch]) -> list[pb.ChangeBatch]:
    """Takes batches up to and including the first with content, which comes after all the changes."""
    taken = []
    for batch in batches:
        taken.append(batch)
        if batch.pieces:
            break
    return taken


def _header_and_batches(requests: Iterator[Any]) -> tuple[Any, Iterator[pb.ChangeBatch]]:
    first = next(requests, None)
    if first is None or not first.HasField("header"):
        raise InvalidArgumentError(Reason.INVALID_STREAM, "The stream has no header. Send it in the first message.")
    return first.header, (request.batch for request in itertools.chain([first], requests))
