"""Reads, exports and looks after checkpoints. None of it needs a plan or a workspace."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Self

from takeback.checkpoint.v1 import checkpoint_pb2, content_pb2, retention_pb2
from takeback.checkpoint.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from takeback.checkpoint.v1.content_pb2_grpc import ContentServiceStub
from takeback.checkpoint.v1.retention_pb2_grpc import RetentionServiceStub
from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, ENTRY_KIND_FOLDER, ApplyPreview, Change, Entry
from takeback.type.v1.notice_pb2 import Notice
from takeback_client.connection import ServiceConnection, or_new, paged
from takeback_client.hunks import ChangeStat, Hunk, hunks_of, stat_of
from takeback_client.steps import AnyPath
from takeback_client.values import duration
from takeback_shared.contracts import selections
from takeback_shared.errors import NotFoundError
from takeback_shared.paths import full_path, path_in_message
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT

_MAX_PATHS_SENT = 1000


class Diff:
    """The difference between two checkpoints. It is fetched as it is read, and is empty before a plan has run.

    With a `preview`, its changes are as Apply would write them, and those that Apply leaves out have `left_out` set.
    """

    def __init__(
        self,
        connection: ServiceConnection,
        from_checkpoint_id: str,
        checkpoint_id: str,
        preview: ApplyPreview | None = None,
    ) -> None:
        self._connection = connection
        self._preview = preview
        self.from_checkpoint_id = from_checkpoint_id
        self.checkpoint_id = checkpoint_id
        self._find_renames = False
        self._only: set[bytes] | None = None

    def only(self, paths: Iterable[AnyPath]) -> Self:
        """The part that `Plan.apply_part` would write for these paths, each as `resource/path`.

        Raises `NotFoundError` if one has no change at or below it.
        """
        tops = path_list(paths)
        apart = copy.copy(self)
        apart._find_renames = False
        shapes = {full_path(change.resource, change.path): _shape_of(change) for change in apart.changes()}
        selections.require_matches(tops, shapes)
        diff = copy.copy(self)
        diff._only = selections.chosen_by(tops, shapes)
        return diff

    def with_renames(self) -> Self:
        """The same diff, with each renamed file as one change that has an `old_path`."""
        diff = copy.copy(self)
        diff._find_renames = True
        return diff

    def changes(self, *, include_ignored: bool = False) -> Iterator[Change]:
        """Every changed path. Those that git ignores are always listed, and with `include_ignored` not left out."""
        if self.from_checkpoint_id and self.checkpoint_id:
            request = content_pb2.ListChangesRequest(
                from_checkpoint_id=self.from_checkpoint_id,
                to_checkpoint_id=self.checkpoint_id,
                page_size=1000,
                preview=self._preview,
                include_ignored=include_ignored,
                find_renames=self._find_renames,
            )
            found = paged(self._connection.stub(ContentServiceStub).ListChanges, request, lambda page: page.changes)
            yield from filter(self._includes, found)

    def pieces(
        self, *, include_ignored: bool = False, binary: bool = True, structured_statements: bool = False
    ) -> Iterator[content_pb2.ReadPatchResponse]:
        """The patch as it streams, with the change that each part belongs to."""
        if self.from_checkpoint_id and self.checkpoint_id:
            request = content_pb2.ReadPatchRequest(
                from_checkpoint_id=self.from_checkpoint_id,
                to_checkpoint_id=self.checkpoint_id,
                include_ignored=include_ignored,
                binary=binary,
                structured_statements=structured_statements,
                find_renames=self._find_renames,
                preview=self._preview,
                grouped=True,
            )
            if self._only and len(self._only) <= _MAX_PATHS_SENT:  # It only spares the service the other files.
                request.paths.extend(self._only)
            is_included = False
            messages = self._connection.stub(ContentServiceStub).ReadPatch(request, timeout=LONG_TIMEOUT)
            for piece in _ungrouped(messages):
                if piece.HasField("change"):
                    is_included = self._includes(piece.change)
                if is_included:
                    yield piece

    def hunks(self, *, include_ignored: bool = False) -> Iterator[Hunk]:
        """Those of its edited text files, to choose from for `Plan.apply_part`."""
        for change, text in by_change(self.pieces(include_ignored=include_ignored, binary=False)):
            yield from hunks_of(change, text)

    def stats(self, *, include_ignored: bool = False) -> Iterator[ChangeStat]:
        """For each of its changes, how many lines come and go. One that is left out has none."""
        for change, text in by_change(self.pieces(include_ignored=include_ignored, binary=False)):
            yield stat_of(change, text)

    def patch(self, *, include_ignored: bool = False) -> bytes:
        """The whole unified diff. With one file resource, `git apply` accepts it there."""
        return b"".join(piece.text for piece in self.pieces(include_ignored=include_ignored))

    def left_out(self) -> list[Notice]:
        """What an Apply with no options would leave out, summed up."""
        if not (self.from_checkpoint_id and self.checkpoint_id):
            return []
        request = content_pb2.ListLeftOutRequest(
            from_checkpoint_id=self.from_checkpoint_id, to_checkpoint_id=self.checkpoint_id, preview=self._preview
        )
        return list(self._connection.stub(ContentServiceStub).ListLeftOut(request, timeout=LONG_TIMEOUT).notices)

    def _includes(self, change: Change) -> bool:
        paths = (full_path(change.resource, path) for path in (change.path, change.old_path))
        return self._only is None or not self._only.isdisjoint(paths)


def path_list(paths: Iterable[AnyPath]) -> list[bytes]:
    if isinstance(paths, str | bytes):
        raise TypeError("Give a list of paths, not one path.")
    return [os.fsencode(path).removesuffix(b"/") for path in paths]


def _shape_of(change: Change) -> selections.Shape:
    return selections.Shape(
        was_folder=change.old_entry.kind == ENTRY_KIND_FOLDER,
        is_folder=change.new_entry.kind == ENTRY_KIND_FOLDER,
        is_gone=not change.HasField("new_entry"),
    )


def by_change(pieces: Iterable[content_pb2.ReadPatchResponse]) -> Iterator[tuple[Change, bytes]]:
    """Each change of a patch, with all its text."""
    change: Change | None = None
    texts: list[bytes] = []
    for piece in pieces:
        if piece.HasField("change"):
            if change is not None:
                yield change, b"".join(texts)
            change = piece.change
            texts = []
        texts.append(piece.text)
    if change is not None:
        yield change, b"".join(texts)


class Checkpoints:
    """Checkpoints of any plan or workspace."""

    def __init__(self, connection: ServiceConnection) -> None:
        self._connection = connection
        self._stub = connection.stub

    def get(self, checkpoint_id: str, *, plan_id: str = "") -> checkpoint_pb2.Checkpoint:
        request = checkpoint_pb2.GetCheckpointRequest(checkpoint_id=checkpoint_id, plan_id=plan_id)
        return self._stub(CheckpointServiceStub).GetCheckpoint(request).checkpoint

    def list(self, plan_id: str, *, decision_id: str = "") -> Iterator[checkpoint_pb2.Checkpoint]:
        """Oldest first. Both ids are labels, so give them in full."""
        request = checkpoint_pb2.ListCheckpointsRequest(plan_id=plan_id, decision_id=decision_id)
        return paged(self._stub(CheckpointServiceStub).ListCheckpoints, request, lambda page: page.checkpoints)

    def diff(self, from_checkpoint_id: str, to_checkpoint_id: str) -> Diff:
        first = self.get(from_checkpoint_id)
        second = self.get(to_checkpoint_id)
        return Diff(self._connection, first.checkpoint_id, second.checkpoint_id)

    def entry(self, checkpoint_id: str, path: AnyPath) -> Entry | None:
        """What `resource/path` holds. None if nothing."""
        resource, inside = _split(path)
        request = content_pb2.GetEntryRequest(
            checkpoint_id=self.get(checkpoint_id).checkpoint_id, resource=resource, path=inside
        )
        response = self._stub(ContentServiceStub).GetEntry(request)
        return response.entry if response.HasField("entry") else None

    def is_ignored(self, checkpoint_id: str, resource: str, path: bytes) -> bool:
        """Whether git ignores this path, or would ignore a file there. Give the checkpoint's id in full."""
        request = content_pb2.GetEntryRequest(
            checkpoint_id=checkpoint_id, resource=resource, path=path, tell_ignored=True
        )
        return self._stub(ContentServiceStub).GetEntry(request).ignored

    def content(self, content_id: bytes, *, checkpoint_id: str = "", path: AnyPath = "") -> Iterator[bytes]:
        """A token that is held to namespaces must also say at which `resource/path` of which checkpoint it is."""
        resource, inside = _split(path)
        request = content_pb2.ReadContentRequest(
            content_id=content_id, checkpoint_id=checkpoint_id, resource=resource, path=inside
        )
        return (piece.data for piece in self._stub(ContentServiceStub).ReadContent(request, timeout=LONG_TIMEOUT))

    def read(self, checkpoint_id: str, path: AnyPath) -> bytes:
        """The whole of the file `resource/path`."""
        entry = self.entry(checkpoint_id, path)
        if entry is None or entry.kind != ENTRY_KIND_FILE:
            shown = path_in_message(os.fsencode(path))
            raise NotFoundError(
                Reason.PATH_NOT_FOUND,
                f"Checkpoint {checkpoint_id} has no file {shown}. A path starts with its resource.",
            )
        return b"".join(self.content(entry.content_id, checkpoint_id=checkpoint_id, path=path))

    def export(self, checkpoint_id: str, folder: str | os.PathLike[str]) -> int:
        """Writes one subfolder for each file resource into a new or empty folder. Returns the number of paths."""
        from takeback_client.export import write_export  # Imported late, to keep commands quick to start.

        request = content_pb2.ExportCheckpointRequest(checkpoint_id=self.get(checkpoint_id).checkpoint_id)
        pieces = self._stub(ContentServiceStub).ExportCheckpoint(request, timeout=LONG_TIMEOUT)
        return write_export((path for piece in pieces for path in piece.paths), Path(folder))

    def verify(self, plan_id: str = "") -> retention_pb2.VerifyResponse:
        request = retention_pb2.VerifyRequest(plan_id=plan_id)
        return self._stub(RetentionServiceStub).Verify(request, timeout=LONG_TIMEOUT)

    def probe_store(self) -> retention_pb2.ProbeStoreResponse:
        """Writes to the content store and reads back. Raises `UnavailableError` with the cause if that fails."""
        return self._stub(RetentionServiceStub).ProbeStore(retention_pb2.ProbeStoreRequest())

    def prune(
        self,
        *,
        dry_run: bool = False,
        retention: float | timedelta | None = None,
        grace: float | timedelta | None = None,
        request_id: str | None = None,
    ) -> retention_pb2.PruneResponse:
        request = retention_pb2.PruneRequest(
            request_id=or_new(request_id), dry_run=dry_run, retention=duration(retention), grace=duration(grace)
        )
        return self._stub(RetentionServiceStub).Prune(request, timeout=LONG_TIMEOUT)

    def prune_namespace(
        self,
        namespace: str,
        *,
        dry_run: bool = False,
        retention: float | timedelta | None = None,
        request_id: str | None = None,
    ) -> retention_pb2.PruneNamespaceResponse:
        """Deletes the checkpoints of one namespace's ended plans, which frees its quota. Its own admin may."""
        request = retention_pb2.PruneNamespaceRequest(
            request_id=or_new(request_id), namespace=namespace, dry_run=dry_run, retention=duration(retention)
        )
        return self._stub(RetentionServiceStub).PruneNamespace(request, timeout=LONG_TIMEOUT)

    def pin(self, plan_id: str, *checkpoint_ids: str, request_id: str | None = None) -> None:
        """Keeps checkpoints for as long as those that carry this label."""
        self._stub(RetentionServiceStub).PinCheckpoints(
            retention_pb2.PinCheckpointsRequest(
                request_id=or_new(request_id), plan_id=plan_id, checkpoint_ids=checkpoint_ids
            )
        )

    def release(self, plan_id: str, *, request_id: str | None = None) -> None:
        """Starts the retention time of the checkpoints that carry this label."""
        request = retention_pb2.ReleasePlanRequest(request_id=or_new(request_id), plan_id=plan_id)
        self._stub(RetentionServiceStub).ReleasePlan(request)


def _split(path: AnyPath) -> tuple[str, bytes]:
    resource, _, inside = os.fsencode(path).partition(b"/")
    return resource.decode(errors="replace").lower(), inside


def _ungrouped(messages: Iterable[content_pb2.ReadPatchResponse]) -> Iterator[content_pb2.ReadPatchResponse]:
    for first in messages:
        following = list(first.following)
        first.ClearField("following")
        yield first
        yield from following
