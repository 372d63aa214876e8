"""Scans a workspace, and uploads the content that the store lacks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing

from blake3 import blake3

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback.sandbox.v1.transfer_pb2 import BASIS_SOURCE_STATE, CapturedSandbox, IgnoreRules
from takeback.type.v1.change_pb2 import ContentPiece
from takeback_checkpoint.batches import batches
from takeback_checkpoint.changes.ignore_rules import encode_rules
from takeback_checkpoint.errors import bad_listing
from takeback_checkpoint.sandbox.scan import ListedFile, WorkspaceScanner
from takeback_checkpoint.store.content import StoredFile
from takeback_checkpoint.store.objects import ObjectStore
from takeback_checkpoint.store.source_trees import KnownSourceTree, SourceTreeTable
from takeback_checkpoint.store.upload import Upload
from takeback_checkpoint.tree.parts import times_of, tree_of
from takeback_shared.paths import full_path

_PATHS_PER_READ = 5000


class WorkspaceCapture:
    """One attempt at storing a workspace. Nothing that it stores is referred to until a checkpoint is committed."""

    def __init__(self, scanner: WorkspaceScanner, source_table: SourceTreeTable, objects: ObjectStore) -> None:
        self._scanner = scanner
        self._source_table = source_table
        self._packs = objects.packs
        self.head = scanner.head
        self.trees = scanner.trees
        self.upload = Upload(objects, self.head.sweeps)
        self.parts: list[CheckpointPart] = []
        self.conversation: CheckpointPart | None = None
        self.time_ns = 0
        self.tokens: dict[str, str] = {}
        """By resource, the sandbox's name for the state that was captured."""
        self.source_trees: dict[str, KnownSourceTree] = {}
        """By source state, the parts that a later workspace can start from."""

    def run(self, *, thorough: bool) -> None:
        response = self._scanner.ask_for_changes(thorough=thorough)
        self.time_ns = response.capture_time_ns
        known_trees = {captured.resource: self._known_source_tree(captured) for captured in response.sandboxes}
        with closing(self.upload):
            for captured in response.sandboxes:
                self.parts.append(self._store(captured, known_trees[captured.resource]))
            if response.HasField("conversation"):
                self.conversation = self._store(response.conversation, known=None)
            self.upload.finish(self.trees.new_node_bytes)
        for captured, part in zip(response.sandboxes, self.parts, strict=True):
            if captured.basis == BASIS_SOURCE_STATE:
                known = known_trees[captured.resource]
                lengths = known.pack_lengths if known else self._pack_lengths(self.upload.pack_ids)
                self.source_trees[captured.source_state] = KnownSourceTree(part, lengths)

    def _known_source_tree(self, captured: CapturedSandbox) -> KnownSourceTree | None:
        """A stored tree to start from. Its files are not checked again, but a lost pack or top node shows cheaply."""
        if captured.basis != BASIS_SOURCE_STATE or captured.entries_omitted:
            return None
        known = self._source_table.get(captured.source_state, self.head.damage_reports)
        if known is None or self._pack_lengths(known.pack_lengths) != known.pack_lengths:
            return None
        if captured.has_times != bool(known.part.times_id):
            return None
        # Each of these raises if its node is damaged.
        self.trees.node(tree_of(known.part))
        self.trees.node(times_of(known.part))
        return known

    def _pack_lengths(self, pack_ids: Iterable[str]) -> dict[str, int]:
        return {pack_id: self._packs.length(pack_id) for pack_id in pack_ids}

    def _store(self, captured: CapturedSandbox, known: KnownSourceTree | None) -> CheckpointPart:
        if known:
            part, files = self._scanner.build_on(known.part, captured, captured.entries)
        else:
            part, files = self._scanner.build(captured)
        # In the order of their paths, so that neighbours in the tree are neighbours in a pack.
        wanted = sorted(files[content_id] for content_id in self.upload.lacking(files))
        del files  # It can be large, and the upload can take long.
        if captured.contents:
            wanted = self._upload_sent_along(captured, wanted)
        for batch in batches(wanted, _PATHS_PER_READ, lambda file: len(file.path)):
            self._upload_files(captured.resource, batch)
        if captured.HasField("ignore_rules"):
            part.ignore_rules_id = self._upload_ignore_rules(captured.ignore_rules)
        self.tokens[captured.resource] = captured.token
        return part

    def _upload_sent_along(self, captured: CapturedSandbox, files: list[ListedFile]) -> list[ListedFile]:
        """Returns the files that have not come with the capture."""
        sent = {piece.content_id: piece.data for piece in captured.contents}
        others = []
        for file in files:
            stored = StoredFile.of(file.entry, full_path(captured.resource, file.path))
            if stored.content_id in sent:
                self.upload.add_file(stored, [sent[stored.content_id]])
            else:
                others.append(file)
        return others

    def _upload_files(self, resource: str, files: list[ListedFile]) -> None:
        with self._scanner.read_files(resource, [file.path for file in files]) as pieces:
            for file in files:
                self.upload.add_file(StoredFile.of(file.entry, full_path(resource, file.path)), _next_file(pieces))
            if next(pieces, None) is not None:
                raise bad_listing("more content than was asked for")

    def _upload_ignore_rules(self, rules: IgnoreRules) -> bytes:
        data = encode_rules(rules.excludes, rules.tracked_paths)
        rules_id = blake3(data).digest()
        if self.upload.lacking([rules_id]):
            self.upload.add_file(StoredFile(rules_id, len(data), b""), [data])
        return rules_id


def _next_file(pieces: Iterator[ContentPiece]) -> Iterator[bytes]:
    for piece in pieces:
        yield piece.data
        if piece.last:
            return
    raise bad_listing("less content than was asked for")
