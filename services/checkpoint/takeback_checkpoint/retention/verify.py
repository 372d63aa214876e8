"""Reads back all that checkpoints need. What it finds is recorded, so that later captures can heal it."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback.checkpoint.v1.retention_pb2 import VerifyResponse
from takeback_checkpoint.batches import batches
from takeback_checkpoint.caller import Caller
from takeback_checkpoint.errors import DamagedError
from takeback_checkpoint.retention.reachable_objects import (
    ReachableObjects,
    UnreadablePath,
    next_checkpoints,
    still_exists,
)
from takeback_checkpoint.store.content import READ_AHEAD_BYTES, ContentReader, StoredFile
from takeback_checkpoint.store.frames import MAX_BLOB_BYTES, ObjectKind
from takeback_checkpoint.store.objects import IDS_PER_QUERY
from takeback_checkpoint.store.tables import checkpoints

_MAX_LISTED = 1000


def verify(content: ContentReader, plan_id: str, caller: Caller) -> VerifyResponse:
    database = content.objects.database
    within = [checkpoints.c.plan_id == plan_id] if plan_id else []
    response = VerifyResponse()
    reachable = ReachableObjects()
    after = 0
    while True:
        with database.read() as connection:
            page = next_checkpoints(connection, after, *within)
        if not page:
            response.object_count = len(reachable.seen) - 1  # The empty tree is seen, and never stored.
            return response
        after = max(page)
        for checkpoint in page.values():
            found = list(_unreadable_paths(content, reachable, checkpoint, caller))
            if found:
                with database.read() as connection:
                    if not still_exists(connection, checkpoint):
                        continue  # A prune has deleted it meanwhile.
            response.checkpoint_count += 1
            response.damage_count += len(found)
            for path, damage in found[: _MAX_LISTED - len(response.damages)]:
                response.damages.add(checkpoint_id=checkpoint.checkpoint_id, path=path, problem=damage.problem)


def _unreadable_paths(
    content: ContentReader, reachable: ReachableObjects, checkpoint: Checkpoint, caller: Caller
) -> Iterator[UnreadablePath]:
    def weight(item: StoredFile | UnreadablePath) -> int:
        return min(item.size, MAX_BLOB_BYTES) if isinstance(item, StoredFile) else 0

    for batch in batches(reachable.walk(checkpoint, content.objects.load), IDS_PER_QUERY, weight, READ_AHEAD_BYTES):
        caller.raise_if_gone()
        yield from (item for item in batch if isinstance(item, UnreadablePath))
        files = {item.content_id: item for item in batch if isinstance(item, StoredFile)}
        for content_id, loaded in content.objects.load(files).items():
            file = files[content_id]
            if isinstance(loaded, DamagedError):
                yield UnreadablePath(file.path, loaded)
            elif loaded.kind == ObjectKind.CHUNK_LIST:
                reachable.seen.update(loaded.chunk_ids())
                try:
                    for _ in content.stream(file):
                        caller.raise_if_gone()
                except DamagedError as damage:
                    yield UnreadablePath(file.path, damage)
