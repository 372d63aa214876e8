"""Reads the change between two checkpoints, fetching only what a check asks for."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

from takeback.checkpoint.v1.content_pb2 import ListChangesRequest, ListChangesResponse, ReadContentRequest
from takeback.checkpoint.v1.content_pb2_grpc import ContentServiceStub
from takeback.invariant.v1.verdict_pb2 import ChangePage, CheckInvariantsRequest
from takeback.type.v1.change_pb2 import Change
from takeback_shared.errors import TakebackError
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.rpc.paging import MAX_PAGE_SIZE

# Several rules read the same pages. Beyond this much they wait in a file, so that memory stays flat.
_IN_MEMORY_BYTES = 8 << 20


class _KeptPage(NamedTuple):
    start: int
    length: int


class ChangeReader:
    def __init__(self, content: ContentServiceStub, request: CheckInvariantsRequest) -> None:
        self._content = content
        self._request = request
        self._first_page = request.first_page if request.HasField("first_page") else None
        self._kept: dict[str, _KeptPage] = {}
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._failure: TakebackError | None = None

    def close(self) -> None:
        self._file.close()

    def pages(self, resources: Sequence[str], *, mark_ignored: bool = False) -> Iterator[list[Change]]:
        """The changes in these resources."""
        wanted = set(resources)
        page: ChangePage | ListChangesResponse | None = self._first_page
        # The caller's page does not say which changes git ignores.
        if page is None or mark_ignored:
            page = self._fetch("")
        while True:
            yield [change for change in page.changes if change.resource in wanted]
            if not page.next_page_token:
                return
            page = self._fetch(page.next_page_token)

    def new_content(self, change: Change) -> bytes:
        request = ReadContentRequest(content_id=change.new_entry.content_id)
        return b"".join(piece.data for piece in self._content.ReadContent(request, timeout=LONG_TIMEOUT))

    def _fetch(self, token: str) -> ListChangesResponse:
        if token in self._kept:
            start, length = self._kept[token]
            self._file.seek(start)
            return ListChangesResponse.FromString(self._file.read(length))
        if self._failure:
            # Each further rule would only wait out the same retries.
            raise self._failure
        request = ListChangesRequest(
            from_checkpoint_id=self._request.from_checkpoint_id,
            to_checkpoint_id=self._request.to_checkpoint_id,
            page_size=MAX_PAGE_SIZE,
            page_token=token,
        )
        try:
            page = self._content.ListChanges(request, timeout=LONG_TIMEOUT)
        except TakebackError as failure:
            self._failure = failure
            raise
        end = self._file.seek(0, os.SEEK_END)
        self._kept[token] = _KeptPage(end, self._file.write(page.SerializeToString()))
        return page
