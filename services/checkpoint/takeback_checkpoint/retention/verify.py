"""Reads back all that checkpoints need. What it finds is recorded, so that later captures can heal it."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback.checkpoint.v1.retention_pb2 import VerifyResponse
from takeback_checkpoint.batches import batches
from takeback_checkpoint.damage import DamagedError
from takeback_checkpoint.deadline import Deadline
from takeback_checkpoint.retention.reach import Reach, Unreadable, next_checkpoints, still_exists
from takeback_checkpoint.store.content import READ_AHEAD_BYTES, Content, File
from takeback_checkpoint.store.frames import MAX_BLOB, Kind
from takeback_checkpoint.store.objects import IDS_PER_QUERY
from takeback_checkpoint.store.tables import checkpoints

_MAX_LISTED = 1000


def verify(content: Content, plan_id: str, deadline: Deadline) -> VerifyResponse:
    database = content.objects.database
    within = [checkpoints.c.plan_id == plan_id] if plan_id else []
    response = VerifyResponse()
    reach = Reach()
    after = 0
    while True:
        with database.read() as connection:
            page = next_checkpoints(connection, after, *within)
        if not page:
            response.object_count = len(reach.seen) - 1
            return response
        after = max(page)
        for checkpoint in page.values():
            found = list(_damage(content, reach, checkpoint, deadline))
            if found:
                with database.read() as connection:
                    if not still_exists(connection, checkpoint):
                        continue
            response.checkpoint_count += 1
            response.damage_count += len(found)
            for path, damage in found[: _MAX_LISTED - len(response.damages)]:
                response.damages.add(checkpoint_id=checkpoint.checkpoint_id, path=path, problem=damage.problem)


def _damage(content: Content, reach: Reach, checkpoint: Checkpoint, deadline: Deadline) -> Iterator[Unreadable]:
    def weight(item: File | Unreadable) -> int:
        return min(item.size, MAX_BLOB) if isinstance(item, File) else 0

    for batch in batches(reach.walk(checkpoint, content.objects.load), IDS_PER_QUERY, weight, READ_AHEAD_BYTES):
        deadline.check()
        yield from (item for item in batch if isinstance(item, Unreadable))
        files = {item.content_id: item for item in batch if isinstance(item, File)}
        for content_id, loaded in content.objects.load(files).items():
            file = files[content_id]
            if isinstance(loaded, DamagedError):
                yield Unreadable(file.path, loaded)
            elif loaded.kind == Kind.CHUNK_LIST:
                reach.seen.update(loaded.chunks())
                try:
                    for _ in content.stream(file):
                        deadline.check()
                except DamagedError as damage:
                    yield Unreadable(file.path, damage)
