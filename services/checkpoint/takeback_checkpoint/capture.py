"""Turns what a workspace's sandboxes hold into trees, and fetches the content that the store lacks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from blake3 import blake3

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback.sandbox.v1 import transfer_pb2
from takeback.sandbox.v1.transfer_pb2 import CapturedSandbox, PathEntry
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceStub
from takeback.type.v1.change_pb2 import LAYOUT_FILES, ContentPiece
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_checkpoint.batches import batches
from takeback_checkpoint.changes import tree_of
from takeback_checkpoint.deadline import Deadline
from takeback_checkpoint.ignored import encode_rules
from takeback_checkpoint.store.catalog import Catalog, Position, Source
from takeback_checkpoint.store.content import Content, File
from takeback_checkpoint.store.upload import Upload
from takeback_checkpoint.tree import entries, nodes
from takeback_checkpoint.tree.forest import Edits
from takeback_checkpoint.tree.times import time_entry, times_of

_PATHS_PER_READ = 5000
# A path and an entry for each content id.
_Files = dict[bytes, tuple[bytes, entries.Entry]]


class Capture:
    """One attempt at reading a workspace. Nothing that it stores is referred to until a checkpoint is committed."""

    def __init__(
        self,
        catalog: Catalog,
        content: Content,
        sandbox: TransferServiceStub,
        workspace: WorkspaceRef,
        deadline: Deadline,
    ) -> None:
        self._catalog = catalog
        self._packs = content.objects.packs
        self._sandbox = sandbox
        self._workspace = workspace
        self._deadline = deadline
        self.position: Position = catalog.position(workspace.workspace_id)
        self.forest = content.forest()
        self.upload = Upload(content.objects, self.position.sweeps)
        self.parts: list[CheckpointPart] = []
        self.time = 0
        self.tokens: dict[str, str] = {}
        self.sources: dict[str, Source] = {}

    def run(self, *, thorough: bool) -> None:
        sandboxes = self._capture(thorough=thorough)
        known = [self._known_source(captured) for captured in sandboxes]
        with closing(self.upload):
            self.parts = [self._store(captured, source) for captured, source in zip(sandboxes, known, strict=True)]
            self.upload.finish({node_id: data for node_id, (_, data) in self.forest.made.items()})
        for captured, source, part in zip(sandboxes, known, self.parts, strict=True):
            if captured.basis == transfer_pb2.BASIS_SOURCE_STATE:
                lengths = source.pack_lengths if source else self._lengths(self.upload.pack_ids)
                self.sources[captured.source_state] = Source(part, lengths)

    def look(self) -> None:
        """Builds the trees alone, in memory."""
        self.parts = [self._build(captured, None)[0] for captured in self._capture(thorough=False)]

    def look_at_real(self, resources: Iterable[str]) -> None:
        """The same for the real files of these resources."""
        for resource in resources:
            captured = CapturedSandbox(resource=resource, layout=LAYOUT_FILES, has_times=True)
            request = transfer_pb2.ListEntriesRequest(workspace=self._workspace, resource=resource, real=True)
            self.parts.append(self._edit(captured, CheckpointPart(), self._entries(request))[0])

    @property
    def tree_id(self) -> str:
        return nodes.state_id((part.resource, part.layout, tree_of(part)) for part in self.parts).hex()

    def _known_source(self, captured: CapturedSandbox) -> Source | None:
        """Its files are not looked at again, but a lost pack or top node shows at little cost."""
        if captured.basis != transfer_pb2.BASIS_SOURCE_STATE or captured.entries_omitted:
            return None
        source = self._catalog.source(captured.source_state, self.position.damage_reports)
        if source is None or self._lengths(source.pack_lengths) != source.pack_lengths:
            return None
        if captured.has_times != bool(source.part.times_id):
            return None
        self.forest.node(tree_of(source.part))
        self.forest.node(times_of(source.part))
        return source

    def _lengths(self, pack_ids: Iterable[str]) -> dict[str, int]:
        return {pack_id: self._packs.length(pack_id) for pack_id in pack_ids}

    def _capture(self, *, thorough: bool) -> list[CapturedSandbox]:
        # A list of changes cannot give times to a part that was stored without them.
        parts = self.position.checkpoint.parts if self.position.checkpoint else ()
        untimed = {part.resource for part in parts if part.layout == LAYOUT_FILES and not part.times_id}
        tokens = {resource: token for resource, token in self.position.tokens.items() if resource not in untimed}
        request = transfer_pb2.CaptureRequest(workspace=self._workspace, since_tokens=tokens, thorough=thorough)
        response = self._sandbox.Capture(request, timeout=self._deadline.remaining())
        self.time = response.capture_time_ns
        return sorted(response.sandboxes, key=lambda captured: captured.resource)

    def _store(self, captured: CapturedSandbox, source: Source | None) -> CheckpointPart:
        part, files = self._build(captured, source)
        # In the order of their paths, so that neighbours in the tree are neighbours in a pack.
        wanted = sorted(files[content_id] for content_id in self.upload.lacking(files))
        del files
        for batch in batches(wanted, _PATHS_PER_READ, lambda item: len(item[0])):
            self._fetch(captured.resource, batch)
        if captured.HasField("ignore_rules"):
            part.ignore_rules_id = self._store_rules(captured.ignore_rules)
        self.tokens[captured.resource] = captured.token
        return part

    def _build(self, captured: CapturedSandbox, source: Source | None) -> tuple[CheckpointPart, _Files]:
        base, listing = (source.part, captured.entries) if source else self._basis(captured)
        return self._edit(captured, base, listing)

    def _edit(
        self, captured: CapturedSandbox, base: CheckpointPart, listing: Iterable[PathEntry]
    ) -> tuple[CheckpointPart, _Files]:
        edits, time_edits = Edits(), Edits()
        files: _Files = {}
        for item in listing:
            path = item.path
            entry = entries.from_message(item.entry) if item.HasField("entry") else entries.ABSENT
            edits.put(path, entry)
            time_edits.put(path, time_entry(entry, item.modify_time_ns))
            if entry[0] == entries.FILE:
                files[entries.object_id(entry)] = path, entry
        continued = captured.basis == transfer_pb2.BASIS_TOKEN
        dropped = () if continued else list(base.hidden_paths)
        part = CheckpointPart(
            resource=captured.resource,
            layout=captured.layout,
            tree_id=self.forest.build(tree_of(base), edits, without=dropped).hex(),
            skipped_paths=captured.skipped_paths,
            hidden_paths=sorted(captured.hidden_paths),
            ignore_rules_id=base.ignore_rules_id if continued else b"",
        )
        if captured.has_times:
            part.times_id = self.forest.build(times_of(base), time_edits, without=dropped)
        return part, files

    def _basis(self, captured: CapturedSandbox) -> tuple[CheckpointPart, Iterable[PathEntry]]:
        """The stored part to start from, and the entries that lead from it to the sandbox's state."""
        if captured.basis == transfer_pb2.BASIS_TOKEN:
            since = self.position.tokens.get(captured.resource)
            if since is None or self.position.checkpoint is None:
                raise entries.bad_listing("changes since a token that it was not given")
            part = next(part for part in self.position.checkpoint.parts if part.resource == captured.resource)
            return part, self._list(captured, since) if captured.entries_omitted else captured.entries
        whole = captured.basis == transfer_pb2.BASIS_NOTHING and not captured.entries_omitted
        return CheckpointPart(), captured.entries if whole else self._list(captured, "")

    def _list(self, captured: CapturedSandbox, since: str) -> Iterator[PathEntry]:
        request = transfer_pb2.ListEntriesRequest(
            workspace=self._workspace, resource=captured.resource, token=captured.token, since_token=since
        )
        return self._entries(request)

    def _entries(self, request: transfer_pb2.ListEntriesRequest) -> Iterator[PathEntry]:
        with self._stream(self._sandbox.ListEntries, request) as responses:
            for response in responses:
                yield from response.entries

    def _fetch(self, resource: str, wanted: list[tuple[bytes, entries.Entry]]) -> None:
        request = transfer_pb2.ReadFilesRequest(
            workspace=self._workspace, resource=resource, paths=[path for path, _ in wanted]
        )
        with self._stream(self._sandbox.ReadFiles, request) as responses:
            pieces = (piece for response in responses for piece in response.pieces)
            for path, entry in wanted:
                self.upload.add_file(File.of(entry, resource.encode() + b"/" + path), _one_file(pieces))
            if next(pieces, None) is not None:
                raise entries.bad_listing("more content than was asked for")

    @contextmanager
    def _stream(self, method: Any, request: object) -> Iterator[Iterator[Any]]:
        def while_wanted() -> Iterator[Any]:
            for response in call:
                self._deadline.check()
                yield response

        call = method(request, timeout=self._deadline.remaining())
        try:
            yield while_wanted()
        finally:
            call.cancel()

    def _store_rules(self, rules: transfer_pb2.IgnoreRules) -> bytes:
        data = encode_rules(rules.excludes, rules.tracked_paths)
        rules_id = blake3(data).digest()
        if self.upload.lacking([rules_id]):
            self.upload.add_file(File(rules_id, len(data), b""), [data])
        return rules_id


def _one_file(pieces: Iterator[ContentPiece]) -> Iterator[bytes]:
    for piece in pieces:
        yield piece.data
        if piece.last:
            return
    raise entries.bad_listing("less content than was asked for")
