"""Asks the sandbox service what a workspace holds, and builds the trees in memory. Nothing is stored."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback.sandbox.v1 import transfer_pb2
from takeback.sandbox.v1.transfer_pb2 import CapturedSandbox, PathEntry
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceStub
from takeback.type.v1.change_pb2 import LAYOUT_FILES, ContentPiece
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.errors import bad_listing
from takeback_checkpoint.store.workspace_heads import WorkspaceHead
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import ABSENT, FILE, Entry, kind_of
from takeback_checkpoint.tree.parts import by_resource, times_of, tree_of
from takeback_checkpoint.tree.times import time_entry
from takeback_checkpoint.tree.tree_store import TreeEdits, TreeStore
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.rpc.peers import Peers


class ListedFile(NamedTuple):
    path: bytes
    entry: Entry


class BuiltPart(NamedTuple):
    part: CheckpointPart
    files: dict[bytes, ListedFile]
    """By content id, one of the listed files that hold it."""


class WorkspaceScanner:
    """Serves one attempt of one call. The trees that it builds are in `trees`."""

    def __init__(
        self, peers: Peers, workspace: WorkspaceRef, head: WorkspaceHead, trees: TreeStore, caller: Caller
    ) -> None:
        self._sandbox = peers.sandbox(workspace.replica, TransferServiceStub)
        self._workspace = workspace
        self._caller = caller
        self.head = head
        self.trees = trees

    def scan_workspace(self) -> list[CheckpointPart]:
        """The workspace's parts, as they are now."""
        return [self.build(captured).part for captured in self.ask_for_changes(thorough=False).sandboxes]

    def scan_real_files(self, resources: Iterable[str]) -> list[CheckpointPart]:
        """The same for the real files of these resources."""
        parts = []
        for resource in resources:
            captured = CapturedSandbox(resource=resource, layout=LAYOUT_FILES, has_times=True)
            request = transfer_pb2.ListEntriesRequest(workspace=self._workspace, resource=resource, real=True)
            parts.append(self.build_on(CheckpointPart(), captured, self._entries(request)).part)
        return parts

    def ask_for_changes(self, *, thorough: bool) -> transfer_pb2.CaptureResponse:
        """What each sandbox has changed since the workspace's head, in the order of the resources' names."""
        tokens = dict(self.head.tokens)
        for part in self.head.parts:
            # A list of changes cannot give times to a part that was stored without them, so that is listed whole.
            if part.layout == LAYOUT_FILES and not part.times_id:
                tokens.pop(part.resource, None)
        request = transfer_pb2.CaptureRequest(workspace=self._workspace, since_tokens=tokens, thorough=thorough)
        response = self._sandbox.Capture(request, timeout=LONG_TIMEOUT)
        response.sandboxes.sort(key=lambda captured: captured.resource)
        return response

    def build(self, captured: CapturedSandbox) -> BuiltPart:
        """Builds on the head's part if the sandbox told its changes since that, and otherwise from a whole listing."""
        if captured.basis == transfer_pb2.BASIS_TOKEN:
            since = self.head.tokens.get(captured.resource)
            if since is None or self.head.checkpoint is None:
                raise bad_listing("changes since a token that it was not given")
            base = by_resource(self.head.parts)[captured.resource]
            if captured.entries_omitted:
                return self.build_on(base, captured, self._list(captured, since))
            return self.build_on(base, captured, captured.entries)
        if captured.basis == transfer_pb2.BASIS_NOTHING and not captured.entries_omitted:
            return self.build_on(CheckpointPart(), captured, captured.entries)
        return self.build_on(CheckpointPart(), captured, self._list(captured, since=""))

    def build_on(self, base: CheckpointPart, captured: CapturedSandbox, listing: Iterable[PathEntry]) -> BuiltPart:
        """`listing` has the entries that lead from `base` to the sandbox's state."""
        edits = TreeEdits()
        time_edits = TreeEdits()
        files = {}
        for item in listing:
            path = item.path
            entry = entries.from_message(item.entry) if item.HasField("entry") else ABSENT
            edits.put(path, entry)
            time_edits.put(path, time_entry(entry, item.modify_time_ns))
            if kind_of(entry) == FILE:
                files[entries.object_id(entry)] = ListedFile(path, entry)
        # Any other base is from another workspace, whose hidden paths and ignore rules were its own.
        base_is_head = captured.basis == transfer_pb2.BASIS_TOKEN
        dropped = [] if base_is_head else list(base.hidden_paths)
        part = CheckpointPart(
            resource=captured.resource,
            layout=captured.layout,
            tree_id=self.trees.build(tree_of(base), edits, without=dropped).hex(),
            skipped_paths=captured.skipped_paths,
            hidden_paths=sorted(captured.hidden_paths),
            ignore_rules_id=base.ignore_rules_id if base_is_head else b"",
        )
        if captured.has_times:
            part.times_id = self.trees.build(times_of(base), time_edits, without=dropped)
        return BuiltPart(part, files)

    @contextmanager
    def read_files(self, resource: str, paths: Sequence[bytes]) -> Iterator[Iterator[ContentPiece]]:
        """The pieces of these files, one file after the other."""
        request = transfer_pb2.ReadFilesRequest(workspace=self._workspace, resource=resource, paths=paths)
        with self._responses(self._sandbox.ReadFiles, request) as responses:
            yield (piece for response in responses for piece in response.pieces)

    def _list(self, captured: CapturedSandbox, since: str) -> Iterator[PathEntry]:
        request = transfer_pb2.ListEntriesRequest(
            workspace=self._workspace, resource=captured.resource, token=captured.token, since_token=since
        )
        return self._entries(request)

    def _entries(self, request: transfer_pb2.ListEntriesRequest) -> Iterator[PathEntry]:
        with self._responses(self._sandbox.ListEntries, request) as responses:
            for response in responses:
                yield from response.entries

    @contextmanager
    def _responses(self, method: Any, request: object) -> Iterator[Iterator[Any]]:
        call = method(request, timeout=LONG_TIMEOUT)

        def while_wanted() -> Iterator[Any]:
            for response in call:
                self._caller.raise_if_gone()
                yield response

        try:
            yield while_wanted()
        finally:
            call.cancel()
