"""Streams a workspace's captured files. It holds the workspace while it reads a batch, and never while it sends."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import BinaryIO

from takeback.sandbox.v1.transfer_pb2 import ReadFilesRequest, ReadFilesResponse
from takeback_sandbox.entries import Entry
from takeback_sandbox.errors import workspace_changed
from takeback_sandbox.files.folder import BLOCK_BYTES
from takeback_sandbox.sandbox import Sandbox
from takeback_sandbox.workspaces.registry import WorkspaceRegistry

_BATCH_FILES = 500
_BATCH_BYTES = 2 << 20
_PIECE_OVERHEAD_BYTES = 64


def read_files(workspaces: WorkspaceRegistry, request: ReadFilesRequest) -> Iterator[ReadFilesResponse]:
    response = ReadFilesResponse()
    size = 0
    for content_id, data, is_last in _pieces(workspaces, request):
        response.pieces.add(content_id=content_id, data=data, last=is_last)
        size += len(data) + _PIECE_OVERHEAD_BYTES
        if size >= BLOCK_BYTES:
            yield response
            response = ReadFilesResponse()
            size = 0
    if size:
        yield response


def _pieces(workspaces: WorkspaceRegistry, request: ReadFilesRequest) -> Iterator[tuple[bytes, bytes, bool]]:
    paths = list(request.paths)
    start = 0
    while start < len(paths):
        with ExitStack() as open_files:
            with workspaces.hold(request.workspace) as workspace:
                sandbox = workspace.sandbox_of(request.resource)
                batch = _read_batch(sandbox, paths[start : start + _BATCH_FILES], open_files)
            start += len(batch)
            for entry, content in batch:
                if not isinstance(content, bytes):
                    yield from _pieces_of(entry, content)
                elif len(content) == entry.size:
                    yield entry.data, content, True
                else:
                    raise workspace_changed()


def _read_batch(
    sandbox: Sandbox, paths: Sequence[bytes], open_files: ExitStack
) -> list[tuple[Entry, bytes | BinaryIO]]:
    """As many of these files as fill a batch."""
    batch = []
    size = 0
    with closing(sandbox.read(paths)) as files:
        for entry, content in files:
            if not isinstance(content, bytes):
                open_files.enter_context(content)
            batch.append((entry, content))
            size += entry.size
            if size >= _BATCH_BYTES:
                break
    return batch


def _pieces_of(entry: Entry, file: BinaryIO) -> Iterator[tuple[bytes, bytes, bool]]:
    left = entry.size
    while left:
        data = file.read(min(left, BLOCK_BYTES))
        if not data:
            raise workspace_changed()
        left -= len(data)
        yield entry.data, data, not left
