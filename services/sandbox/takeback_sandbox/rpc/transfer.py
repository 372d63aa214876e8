"""TransferService: moves state and content into and out of workspaces, and applies it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from grpc import ServicerContext

from takeback.sandbox.v1 import transfer_pb2 as pb
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceServicer
from takeback_sandbox.apply.applier import Applier
from takeback_sandbox.apply.commit_review import CommitReviewer
from takeback_sandbox.strategies.common.real_files import RealFiles
from takeback_sandbox.workspaces import transfer
from takeback_sandbox.workspaces.file_stream import read_files
from takeback_sandbox.workspaces.messages import path_entries
from takeback_sandbox.workspaces.registry import WorkspaceRegistry
from takeback_sandbox.workspaces.spool import Spooler
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import servicer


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
        return read_files(self._workspaces, request)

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
        batches = itertools.chain(iter(changes), batches)
        del changes  # They can be large, and are freed once the spool has them.
        with self._spooler.receiving(batches, with_old=True, with_ignored=header.options.include_ignored) as spool:
            return self._applier.apply(header, spool)

    def DescribeCommits(
        self, request_iterator: Iterator[pb.DescribeCommitsRequest], context: ServicerContext
    ) -> Iterator[pb.DescribeCommitsResponse]:
        header, batches = _header_and_batches(request_iterator)
        with self._spooler.receiving(batches, with_old=False, with_ignored=True) as spool:
            for piece in self._commits.describe(header, spool):
                yield pb.DescribeCommitsResponse(piece=piece)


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
