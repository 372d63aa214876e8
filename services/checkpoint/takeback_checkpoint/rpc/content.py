"""ContentService: reads changes, patches and files out of checkpoints."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from grpc import ServicerContext

from takeback.checkpoint.v1 import content_pb2 as api
from takeback.checkpoint.v1.content_pb2_grpc import ContentServiceServicer
from takeback_checkpoint.batches import batches
from takeback_checkpoint.changes import compare
from takeback_checkpoint.changes.effects import first_effects
from takeback_checkpoint.changes.ignored import IgnoreClassifier, marked_changes
from takeback_checkpoint.changes.preview import left_out_notices, previewed_changes
from takeback_checkpoint.changes.renames import FoundRenames
from takeback_checkpoint.errors import DamagedError
from takeback_checkpoint.export import exported_paths
from takeback_checkpoint.patch.render import grouped, patch_messages
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.store.content import ContentReader, StoredFile
from takeback_checkpoint.store.frames import ObjectKind
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.parts import by_resource, tree_of
from takeback_shared.call_context import allowed_namespaces
from takeback_shared.errors import NotFoundError, PermissionDeniedError
from takeback_shared.paths import full_path
from takeback_shared.reasons import Reason
from takeback_shared.rpc import paging
from takeback_shared.rpc.servicer import servicer

_PATHS_PER_MESSAGE = 1000


@servicer
class ContentServicer(ContentServiceServicer):
    def __init__(self, checkpoints: CheckpointTable, content: ContentReader) -> None:
        self._checkpoints = checkpoints
        self._content = content
        self._renames = functools.lru_cache(maxsize=4)(self._find_renames)  # Each page of a list needs the same.

    def ListChanges(self, request: api.ListChangesRequest, context: ServicerContext) -> api.ListChangesResponse:
        size = paging.page_size(request.page_size)
        after = paging.decode_token(request.page_token, bytes) or b""
        old = self._checkpoints.get(request.from_checkpoint_id)
        new = self._checkpoints.get(request.to_checkpoint_id)
        found = previewed_changes(
            self._content,
            old.parts,
            new.parts,
            request.preview if request.HasField("preview") else None,
            include_ignored=request.include_ignored,
            include_hidden=request.include_hidden,
            after=after,
        )
        if request.find_renames:
            found = self._renames(old.checkpoint_id, new.checkpoint_id).join(found)
        page, token = compare.page(found, size)
        return api.ListChangesResponse(changes=page, next_page_token=token)

    def ListEffects(self, request: api.ListEffectsRequest, context: ServicerContext) -> api.ListEffectsResponse:
        return api.ListEffectsResponse(effects=first_effects(self._checkpoints, self._content.trees(), request.queries))

    def ReadPatch(self, request: api.ReadPatchRequest, context: ServicerContext) -> Iterator[api.ReadPatchResponse]:
        old = self._checkpoints.get(request.from_checkpoint_id)
        new = self._checkpoints.get(request.to_checkpoint_id)
        preview = request.preview if request.HasField("preview") else None
        found = previewed_changes(self._content, old.parts, new.parts, preview, include_ignored=request.include_ignored)
        if request.find_renames:
            found = self._renames(old.checkpoint_id, new.checkpoint_id).join(found)
        if wanted := set(request.paths):
            found = (each for each in found if wanted & {each.full_path, full_path(each.resource, each.old_path)})
        messages = patch_messages(self._content, old.parts, new.parts, found, request)
        yield from grouped(messages) if request.grouped else messages

    def ListLeftOut(self, request: api.ListLeftOutRequest, context: ServicerContext) -> api.ListLeftOutResponse:
        old = self._checkpoints.get(request.from_checkpoint_id)
        new = self._checkpoints.get(request.to_checkpoint_id)
        base = self._checkpoints.get(request.base_checkpoint_id) if request.base_checkpoint_id else old
        found = previewed_changes(
            self._content, old.parts, new.parts, request.preview, include_ignored=False, base=base.parts
        )
        return api.ListLeftOutResponse(notices=left_out_notices(found))

    def GetEntry(self, request: api.GetEntryRequest, context: ServicerContext) -> api.GetEntryResponse:
        return self._entry(request)

    def ReadContent(
        self, request: api.ReadContentRequest, context: ServicerContext
    ) -> Iterator[api.ReadContentResponse]:
        if not allowed_namespaces().is_all:
            self._require_in_checkpoint(request)
        content_ids = list(dict.fromkeys([request.content_id, *request.more_content_ids]))
        rows = self._content.objects.locate(content_ids)
        if any(content_id not in rows or rows[content_id].kind == ObjectKind.NODE for content_id in content_ids):
            raise NotFoundError(
                Reason.CONTENT_NOT_FOUND, "No file with this content id is stored. Take one from an entry."
            )
        files = [StoredFile(content_id, rows[content_id].size, b"") for content_id in content_ids]
        for piece in self._content.pieces(files):
            yield api.ReadContentResponse(data=piece.data, content_id=piece.file.content_id)

    def ExportCheckpoint(
        self, request: api.ExportCheckpointRequest, context: ServicerContext
    ) -> Iterator[api.ExportCheckpointResponse]:
        paths = exported_paths(self._content, self._checkpoints.get(request.checkpoint_id).parts)
        for batch in batches(paths, _PATHS_PER_MESSAGE, lambda path: path.ByteSize()):
            yield api.ExportCheckpointResponse(paths=batch)

    def _entry(self, request: api.GetEntryRequest) -> api.GetEntryResponse:
        checkpoint = self._checkpoints.get(request.checkpoint_id)
        parts = by_resource(checkpoint.parts)
        if request.resource not in parts:
            raise NotFoundError(
                Reason.RESOURCE_NOT_FOUND,
                f"Checkpoint {checkpoint.checkpoint_id} has no resource {request.resource!r}. "
                f"Name one of: {', '.join(parts)}.",
            )
        part = parts[request.resource]
        try:
            entry = self._content.trees().find(tree_of(part), request.path)
            ignored = False
            if request.tell_ignored:
                ignored = IgnoreClassifier(self._content, part, part).would_ignore(request.path, entry)
        except DamagedError as damage:
            raise damage.at(request.resource.encode() + b"/" + request.path) from None
        return api.GetEntryResponse(entry=entries.to_message(entry), ignored=ignored)

    def _require_in_checkpoint(self, request: api.ReadContentRequest) -> None:
        """Namespaces share the store, and a content id is only a hash. The checkpoint is known to be the caller's."""
        if not request.checkpoint_id or request.more_content_ids:
            raise PermissionDeniedError(
                Reason.NAMESPACE_NOT_ALLOWED,
                "This token reads content only through a checkpoint. Give `checkpoint_id`, `resource` and `path` for "
                "one file.",
            )
        asked = api.GetEntryRequest(checkpoint_id=request.checkpoint_id, resource=request.resource, path=request.path)
        if self._entry(asked).entry.content_id != request.content_id:
            raise NotFoundError(
                Reason.CONTENT_NOT_FOUND, "The checkpoint does not have that content there. Take its id from the entry."
            )

    def _find_renames(self, from_checkpoint_id: str, to_checkpoint_id: str) -> FoundRenames:
        old = self._checkpoints.get(from_checkpoint_id)
        new = self._checkpoints.get(to_checkpoint_id)
        return FoundRenames(self._content, marked_changes(self._content, old.parts, new.parts))
